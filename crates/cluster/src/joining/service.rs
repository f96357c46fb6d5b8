//! The control plane's side of a join: an HTTPS port that trades a token for a Node and its credentials.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::FutureExt;
use http::{Method, StatusCode};
use http_body_util::{BodyExt, Limited};
use plimsoll_api::Client;
use plimsoll_serving::reply::{JSON, Refusal, Request, Response, TEXT, whole};
use plimsoll_serving::{CertificateFiles, listen, tls};
use serde_json::{Value, json};

use super::token::Token;
use super::{Application, Welcome};
use crate::cluster::{Cluster, JOIN_PORT, Role, Settings};
use crate::credentials::authorities::Secrets;
use crate::credentials::tokens;
use crate::layout::read;
use crate::objects::shared::{Known, Shared};
use crate::objects::{node_path, records, text};
use crate::util::sha256;

const LONGEST_BODY: usize = 16 << 10;
const CLAIM: &str = "plimsoll.io/join-claim";

struct Service {
    cluster: Cluster,
    admin: Client,
    /// One join at a time, which also bounds what strangers can ask of the API server.
    turn: tokio::sync::Mutex<()>,
}

/// Serves in the background.
pub fn start(cluster: &Cluster, admin: &Client) -> Result<()> {
    let bundle = cluster.layout.pki("apiserver.pem");
    let certificate =
        CertificateFiles::open(bundle.clone().into(), bundle.into()).context("apiserver.pem is damaged")?;
    let acceptor = tls::acceptor(plimsoll_pki::crypto(), rustls::DEFAULT_VERSIONS, Arc::new(certificate), false)?;
    let address = SocketAddr::new(cluster.node.ipv4.node, JOIN_PORT);
    let listener = listen::bind(address).with_context(|| format!("cannot listen on {address}"))?;
    let service = Arc::new(Service { cluster: cluster.clone(), admin: admin.clone(), turn: Default::default() });
    listen::serve_tls(listener, acceptor, Arc::new(move |_, request| service.clone().answer(request).boxed()));
    Ok(())
}

fn refused(message: impl Into<String>) -> Refusal {
    Refusal(StatusCode::FORBIDDEN, message.into())
}

fn failed(error: impl Into<anyhow::Error>) -> Refusal {
    Refusal(StatusCode::SERVICE_UNAVAILABLE, format!("{:#}", error.into()))
}

impl Service {
    async fn answer(self: Arc<Self>, request: Request) -> Result<Response, Refusal> {
        match (request.method(), request.uri().path()) {
            (&Method::GET, "/v1/authority") => {
                Ok(whole(TEXT, read(&self.cluster.layout.pki("ca.crt")).map_err(failed)?))
            }
            (&Method::POST, "/v1/join") => {
                let body = tokio::time::timeout(
                    Duration::from_secs(10),
                    Limited::new(request.into_body(), LONGEST_BODY).collect(),
                );
                let body = body
                    .await
                    .ok()
                    .and_then(Result::ok)
                    .ok_or(Refusal::bad_request("the request is too long or slow"))?;
                let application: Application = serde_json::from_slice(&body.to_bytes())
                    .map_err(|error| Refusal::bad_request(format!("the request is malformed: {error}")))?;
                let _turn = self.turn.lock().await;
                let welcome = self.admit(&application).await;
                match &welcome {
                    Ok(_) => tracing::info!("{} joins", application.name),
                    Err(Refusal(_, why)) => tracing::warn!("refused a join: {why}"),
                }
                Ok(whole(JSON, json!(welcome?).to_string()))
            }
            _ => Err(Refusal::not_found("404 page not found\n")),
        }
    }

    async fn admit(&self, application: &Application) -> Result<Welcome, Refusal> {
        let Application { token, name, role, addresses, claim } = application;
        let (admin, token) = (&self.admin, token.parse::<Token>().map_err(refused)?);
        token.admits(&token.look_up(admin).await.map_err(failed)?, *role, jiff::Timestamp::now()).map_err(refused)?;
        let mut settings = self.cluster.node.for_node(name, *role, addresses).map_err(refused)?;
        let shared = Shared::get(admin).await.map_err(failed)?;
        if shared.rotation.unfinished {
            return Err(refused(
                "the cluster's authority is being replaced: finish `plimsoll certs rotate --ca` first",
            ));
        }
        // A certificate for another's address would let the newcomer pose as that node, or as the API server.
        let mut taken = self.cluster.node.tls_names.iter().filter_map(|name| name.parse().ok()).collect::<Vec<_>>();
        taken.extend(self.cluster.node.addresses());
        let others = records::live(admin).await.map_err(failed)?.into_iter().filter(|(record, _)| record.name != *name);
        taken.extend(others.flat_map(|(record, _)| record.addresses));
        let uid = async {
            let existing = admin.get_opt::<Value>(&node_path(name)).await.map_err(failed)?;
            let marks = json!({CLAIM: sha256(json!([claim, role, addresses]).to_string())});
            if existing.as_ref().is_some_and(|node| node["metadata"]["annotations"][CLAIM] != marks[CLAIM]) {
                return Err(refused(format!(
                    "there is a Node named {name} already: choose another --node-name, or `kubectl delete node {name}`"
                )));
            } else if let Some(address) = addresses.iter().find(|address| taken.contains(address)) {
                return Err(refused(format!("{address} is another node's address")));
            }
            let node = match existing {
                Some(node) => node,
                None => admin
                    .post("/api/v1/nodes", &json!({"metadata": {"name": name, "annotations": marks}}))
                    .await
                    .map_err(failed)?,
            };
            Ok(text(&node["metadata"]["uid"]).to_owned())
        };
        settings.uid = uid.await?;
        let secrets = self.provide(&settings).await.map_err(failed)?;
        let mut servers = shared.servers;
        servers.extend(Some(self.cluster.node.ipv4.node).filter(|own| !servers.contains(own)));
        let known = Known { servers, epoch: shared.epoch, step: shared.rotation.step, ..Known::default() };
        Ok(Welcome { settings, secrets, known })
    }

    /// A worker gets no certificate here: it asks for its first as for any that has expired.
    async fn provide(&self, node: &Settings) -> Result<Secrets> {
        records::enter(&self.admin, node, &node.uid).await?;
        let mut secrets = Secrets::read(&self.cluster.layout)?;
        if node.role == Role::Worker {
            secrets.0.retain(|name, _| name == "ca.crt");
            for account in tokens::ALL {
                secrets.0.insert(account.file(), account.token(&self.admin, Some((&node.name, &node.uid))).await?);
            }
        }
        Ok(secrets)
    }
}
