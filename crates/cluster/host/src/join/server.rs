//! The join port: an HTTPS server on every lasting control-plane node.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::FutureExt;
use http::Method;
use http_body_util::{BodyExt, Limited};
use plimsoll_api::Client;
use plimsoll_serving::listen::{self, PeerCertificates};
use plimsoll_serving::reply::{HttpError, JSON, Request, Response, TEXT, full};
use plimsoll_serving::{CertificateFiles, tls};
use serde_json::json;

use super::admission::JoinAdmission;
use super::joined_nodes;
use super::protocol::{AUTHORITY_PATH, JOIN_PATH, JoinRequest, JoinResponse, unavailable};
use crate::config::{FolderLayout, HostConfig, JOIN_PORT};
use crate::keys::exchange;
use crate::pki::tokens;
use crate::util::read_text;

const MAX_BODY_BYTES: usize = 16 << 10;
const BODY_TIMEOUT: Duration = Duration::from_secs(10);

struct JoinServer {
    layout: FolderLayout,
    admin: Client,
    admission: JoinAdmission,
}

/// Listens, and serves in the background.
pub fn start(config: &HostConfig, admin: &Client) -> Result<()> {
    let bundle = config.layout.pki("apiserver.pem");
    let certificate = CertificateFiles::open(bundle.clone().into(), bundle.into())
        .context("apiserver.pem is damaged")?;
    let acceptor = tls::acceptor(
        plimsoll_pki::crypto(),
        rustls::DEFAULT_VERSIONS,
        Arc::new(certificate),
        true,
    )?;
    let address = SocketAddr::new(config.node.ipv4.node, JOIN_PORT);
    let listener = listen::bind(address).with_context(|| format!("cannot listen on {address}"))?;
    let server = Arc::new(JoinServer {
        layout: config.layout.clone(),
        admin: admin.clone(),
        admission: JoinAdmission::new(config, admin),
    });
    listen::serve_tls(
        listener,
        acceptor,
        Arc::new(move |chain, request| server.clone().answer(chain, request).boxed()),
    );
    Ok(())
}

impl JoinServer {
    async fn answer(
        self: Arc<Self>,
        chain: PeerCertificates,
        request: Request,
    ) -> Result<Response, HttpError> {
        let layout = &self.layout;
        let body = match (request.method(), request.uri().path()) {
            (&Method::GET, AUTHORITY_PATH) => {
                let pem = read_text(&layout.pki("ca.crt")).map_err(unavailable)?;
                return Ok(full(TEXT, pem));
            }
            (&Method::GET, exchange::PATH) => json!(joined_nodes::keys(layout, &chain)?),
            (&Method::POST, tokens::PATH) => {
                json!(joined_nodes::new_tokens(layout, &self.admin, &chain).await?)
            }
            (&Method::POST, JOIN_PATH) => json!(self.join(request).await?),
            _ => return Err(HttpError::not_found("404 page not found\n")),
        };
        Ok(full(JSON, body.to_string()))
    }

    async fn join(&self, request: Request) -> Result<JoinResponse, HttpError> {
        let caller = request.extensions().clone();
        let body = Limited::new(request.into_body(), MAX_BODY_BYTES).collect();
        let Ok(Ok(body)) = tokio::time::timeout(BODY_TIMEOUT, body).await else {
            return Err(HttpError::bad_request("the request is too long or slow"));
        };
        let request: JoinRequest = serde_json::from_slice(&body.to_bytes()).map_err(|error| {
            HttpError::bad_request(format!("the request is malformed: {error}"))
        })?;
        let response = self.admission.admit(&caller, &request).await;
        match &response {
            Ok(_) => tracing::info!("{} joins", request.name),
            Err(HttpError(_, reason)) => tracing::warn!("refused a join: {reason}"),
        }
        response
    }
}
