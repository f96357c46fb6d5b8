//! The control plane's side of a join: an HTTPS port that trades a token for a Node and its
//! credentials.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::FutureExt;
use http::{Method, StatusCode};
use http_body_util::{BodyExt, Limited};
use plimsoll_api::Client;
use plimsoll_serving::listen::PeerCertificates;
use plimsoll_serving::reply::{HttpError, JSON, Request, Response, TEXT, full};
use plimsoll_serving::{CertificateFiles, listen, tls};
use serde_json::{Value, json};

use super::token::Token;
use super::{Application, Welcome, members};
use crate::cluster::{Cluster, JOIN_PORT, Role, Settings};
use crate::credentials::authorities::{self, Secrets};
use crate::credentials::tokens;
use crate::etcd::Etcd;
use crate::keys::exchange;
use crate::layout::read;
use crate::objects::shared::Known;
use crate::objects::{node_path, records, text};
use crate::rotation::Rotation;
use crate::util::sha256;

const LONGEST_BODY: usize = 16 << 10;
const CLAIM: &str = "plimsoll.io/join-claim";
/// This bounds what strangers can ask of the API server. An applicant that finds no room tries
/// again.
const TOKEN_CHECKS_AT_ONCE: usize = 16;

struct Service {
    cluster: Cluster,
    admin: Client,
    token_checks: tokio::sync::Semaphore,
    /// One join at a time, so that two can't take one address. Only those with a good token wait
    /// for it.
    turn: tokio::sync::Mutex<()>,
}

/// Serves in the background.
pub fn start(cluster: &Cluster, admin: &Client) -> Result<()> {
    let bundle = cluster.layout.pki("apiserver.pem");
    let certificate = CertificateFiles::open(bundle.clone().into(), bundle.into())
        .context("apiserver.pem is damaged")?;
    let acceptor = tls::acceptor(
        plimsoll_pki::crypto(),
        rustls::DEFAULT_VERSIONS,
        Arc::new(certificate),
        true,
    )?;
    let address = SocketAddr::new(cluster.node.ipv4.node, JOIN_PORT);
    let listener = listen::bind(address).with_context(|| format!("cannot listen on {address}"))?;
    let service = Arc::new(Service {
        cluster: cluster.clone(),
        admin: admin.clone(),
        token_checks: tokio::sync::Semaphore::new(TOKEN_CHECKS_AT_ONCE),
        turn: Default::default(),
    });
    listen::serve_tls(
        listener,
        acceptor,
        Arc::new(move |chain, request| service.clone().answer(chain, request).boxed()),
    );
    Ok(())
}

pub(super) fn refused(message: impl Into<String>) -> HttpError {
    HttpError(StatusCode::FORBIDDEN, message.into())
}

pub(super) fn failed(error: impl Into<anyhow::Error>) -> HttpError {
    HttpError(
        StatusCode::SERVICE_UNAVAILABLE,
        format!("{:#}", error.into()),
    )
}

impl Service {
    async fn answer(
        self: Arc<Self>,
        chain: PeerCertificates,
        request: Request,
    ) -> Result<Response, HttpError> {
        match (request.method(), request.uri().path()) {
            (&Method::GET, "/v1/authority") => Ok(full(
                TEXT,
                read(&self.cluster.layout.pki("ca.crt")).map_err(failed)?,
            )),
            (&Method::GET, exchange::PATH) => Ok(full(
                JSON,
                members::keys(&self.cluster.layout, &chain)?.to_string(),
            )),
            (&Method::POST, tokens::PATH) => Ok(full(
                JSON,
                members::tokens(&self.cluster.layout, &self.admin, &chain)
                    .await?
                    .to_string(),
            )),
            (&Method::POST, "/v1/join") => {
                let caller = request.extensions().clone();
                let body = tokio::time::timeout(
                    Duration::from_secs(10),
                    Limited::new(request.into_body(), LONGEST_BODY).collect(),
                );
                let body = body
                    .await
                    .ok()
                    .and_then(Result::ok)
                    .ok_or(HttpError::bad_request("the request is too long or slow"))?;
                let application: Application =
                    serde_json::from_slice(&body.to_bytes()).map_err(|error| {
                        HttpError::bad_request(format!("the request is malformed: {error}"))
                    })?;
                let welcome = self.admit(&caller, &application).await;
                match &welcome {
                    Ok(_) => tracing::info!("{} joins", application.name),
                    Err(HttpError(_, why)) => tracing::warn!("refused a join: {why}"),
                }
                Ok(full(JSON, json!(welcome?).to_string()))
            }
            _ => Err(HttpError::not_found("404 page not found\n")),
        }
    }

    async fn check_token(&self, token: &str, role: Role) -> Result<(), HttpError> {
        let token = token.parse::<Token>().map_err(refused)?;
        let _place = self
            .token_checks
            .try_acquire()
            .context("too many are joining at once")
            .map_err(failed)?;
        let stored = token.look_up(&self.admin).await.map_err(failed)?;
        let trusted =
            authorities::trusted(&self.cluster.layout, authorities::CLUSTER).map_err(failed)?;
        token
            .admits(&stored, &trusted, role, jiff::Timestamp::now())
            .map_err(refused)
    }

    async fn admit(
        &self,
        caller: &http::Extensions,
        application: &Application,
    ) -> Result<Welcome, HttpError> {
        let Application {
            token,
            name,
            role,
            addresses,
            claim,
            keeps_a_key_ring,
        } = application;
        self.check_token(token, *role).await?;
        listen::mark_authenticated(caller);
        let _turn = self.turn.lock().await;
        let (admin, layout) = (&self.admin, &self.cluster.layout);
        let mut settings = self
            .cluster
            .node
            .for_node(name, *role, addresses)
            .map_err(refused)?;
        if *role == Role::ControlPlane && !keeps_a_key_ring {
            return Err(refused(
                "this version of Plimsoll can't read encrypted Secrets: upgrade it, and join again",
            ));
        }
        let etcd = Etcd::local(layout).await.map_err(failed)?;
        let (rotation, _) = Rotation::load(&etcd, admin, layout).await.map_err(failed)?;
        if rotation.unfinished {
            return Err(refused(
                "the cluster's authority is being replaced: finish `plimsoll certs rotate --ca` \
                 first",
            ));
        }
        // A certificate for another's address would let the newcomer pose as that node, or as the
        // API server.
        let mut taken = self
            .cluster
            .node
            .tls_names
            .iter()
            .filter_map(|name| name.parse().ok())
            .collect::<Vec<_>>();
        taken.extend(self.cluster.node.addresses());
        let others = records::live(&etcd, admin)
            .await
            .map_err(failed)?
            .into_iter()
            .filter(|(record, _)| record.name != *name);
        taken.extend(others.flat_map(|(record, _)| record.addresses));
        let uid = async {
            let existing = admin
                .get_opt::<Value>(&node_path(name))
                .await
                .map_err(failed)?;
            let marks = json!({CLAIM: sha256(json!([claim, role, addresses]).to_string())});
            if existing
                .as_ref()
                .is_some_and(|node| node["metadata"]["annotations"][CLAIM] != marks[CLAIM])
            {
                return Err(refused(format!(
                    "there is a Node named {name} already: choose another --node-name, or \
                     `kubectl delete node {name}`"
                )));
            } else if let Some(address) = addresses.iter().find(|address| taken.contains(address)) {
                return Err(refused(format!("{address} is another node's address")));
            }
            let node = match existing {
                Some(node) => node,
                None => admin
                    .post(
                        "/api/v1/nodes",
                        &json!({"metadata": {"name": name, "annotations": marks}}),
                    )
                    .await
                    .map_err(failed)?,
            };
            Ok(text(&node["metadata"]["uid"]).to_owned())
        };
        settings.uid = uid.await?;
        let secrets = self.provide(&etcd, &settings).await.map_err(failed)?;
        let Known {
            mut servers, epoch, ..
        } = Known::load(layout).map_err(failed)?;
        servers.extend(Some(self.cluster.node.ipv4.node).filter(|own| !servers.contains(own)));
        let known = Known {
            servers,
            epoch,
            step: rotation.step,
            ..Known::default()
        };
        Ok(Welcome {
            settings,
            secrets,
            known,
        })
    }

    /// A worker gets no certificate here: it asks for its first as for any that has expired.
    async fn provide(&self, etcd: &Etcd, node: &Settings) -> Result<Secrets> {
        records::enter(etcd, &self.admin, node, &node.uid).await?;
        records::prune(etcd, &self.admin).await?;
        let mut secrets = Secrets::read(&self.cluster.layout)?;
        if node.role == Role::Worker {
            secrets.0.retain(|name, _| name == "ca.crt");
            secrets.0.extend(
                tokens::for_worker(&self.admin, &node.name, &node.uid)
                    .await?
                    .0,
            );
        }
        Ok(secrets)
    }
}
