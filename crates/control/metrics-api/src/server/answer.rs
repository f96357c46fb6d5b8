//! One request, from its caller's credentials to its answer.

use std::collections::BTreeSet;

use http::header::{ACCEPT, WARNING};
use http::request::Parts;
use http::{Method, StatusCode};
use plimsoll_serving::reply::{self, HttpError, Response};
use rustls::pki_types::CertificateDer;
use serde_json::json;

use super::resources::{self, Metrics};
use super::route::{self, Resource, Route};
use super::{GROUP, Server, discovery};
use crate::objects::{Node, Pod, Selection};

/// Of the nodes that gave no figures, this many are named in warnings.
const MAX_WARNINGS: usize = 5;

impl Server {
    pub async fn answer(&self, chain: &[CertificateDer<'_>], request: Parts) -> Response {
        self.try_answer(chain, &request)
            .await
            .unwrap_or_else(status)
    }

    async fn try_answer(
        &self,
        chain: &[CertificateDer<'_>],
        request: &Parts,
    ) -> Result<Response, HttpError> {
        let user = self
            .front_proxy
            .identify(chain, &request.headers)
            .map_err(|cause| {
                tracing::warn!("refused a caller that isn't the front proxy: {cause}");
                HttpError(StatusCode::UNAUTHORIZED, "Unauthorized".into())
            })?;
        plimsoll_serving::listen::mark_authenticated(&request.extensions);
        let route = Route::parse(&request.uri);
        let verb = route.verb(&request.method);
        let (field, attributes) = route.attributes(&verb);
        if !self.access.allows(&user, field, attributes).await? {
            let message = format!(
                "User {:?} cannot {verb} {}",
                user.username,
                request.uri.path()
            );
            return Err(HttpError(StatusCode::FORBIDDEN, message));
        }
        if request.method != Method::GET || verb == "watch" {
            return Err(HttpError(
                StatusCode::METHOD_NOT_ALLOWED,
                format!("{GROUP} serves get and list, not {verb}"),
            ));
        }
        match route {
            Route::Metrics {
                resource,
                selection,
                ..
            } => {
                let accepted = request
                    .headers
                    .get(ACCEPT)
                    .and_then(|value| value.to_str().ok())
                    .unwrap_or_default();
                self.metrics(resource, &selection, accepted.contains("as=Table"))
                    .await
            }
            Route::Other(path) => match discovery::document(&path) {
                Some(document) => Ok(reply::full(reply::JSON, document.to_string())),
                None => Err(HttpError::not_found(format!(
                    "{GROUP} has nothing at {path}"
                ))),
            },
        }
    }

    async fn metrics(
        &self,
        resource: Resource,
        selection: &Selection,
        as_table: bool,
    ) -> Result<Response, HttpError> {
        route::check_fields(&selection.fields)?;
        let (nodes, pods) = self
            .select(resource, selection)
            .await
            .map_err(|error| match error.code() {
                Some(400) => HttpError::bad_request(error.to_string()),
                _ => HttpError(
                    StatusCode::SERVICE_UNAVAILABLE,
                    format!("can't list {}: {error}", resource.name()),
                ),
            })?;
        let summaries = self.nodes.summaries(&nodes).await;
        // An empty list would say that nothing runs.
        if let Some(failure) = summaries
            .failures
            .first()
            .filter(|_| summaries.by_node.is_empty())
        {
            return Err(HttpError(StatusCode::SERVICE_UNAVAILABLE, failure.clone()));
        }
        let summary = |node: &str| summaries.by_node.get(node);
        let all: Vec<_> = match resource {
            Resource::Nodes => nodes
                .iter()
                .filter_map(|node| Metrics::of_node(node, summary(&node.metadata.name)?))
                .collect(),
            Resource::Pods => pods
                .iter()
                .filter_map(|pod| Metrics::of_pod(pod, summary(pod.node())?))
                .collect(),
        };
        let body = match (&selection.name, all.first()) {
            (Some(name), None) => {
                return Err(HttpError::not_found(format!(
                    "{}.{GROUP} {name:?} not found",
                    resource.name()
                )));
            }
            _ if as_table => resources::table(resource, &all),
            (Some(_), Some(one)) => one.object(resource),
            (None, _) => resources::list(resource, &all),
        };
        let mut response = reply::full(reply::JSON, body.to_string());
        for failure in summaries.failures.iter().take(MAX_WARNINGS) {
            let text: String = failure
                .chars()
                .filter(|c| matches!(c, ' '..='~'))
                .take(256)
                .collect();
            response.headers_mut().extend(
                format!("299 - {}", json!(text))
                    .parse()
                    .map(|value| (WARNING, value)),
            );
        }
        Ok(response)
    }

    /// The nodes to ask, and the pods that are wanted of them.
    async fn select(
        &self,
        resource: Resource,
        selection: &Selection,
    ) -> Result<(Vec<Node>, Vec<Pod>), plimsoll_api::Error> {
        if resource == Resource::Nodes {
            return Ok((selection.nodes(&self.client).await?, Vec::new()));
        }
        let pods = selection.pods(&self.client).await?;
        let names: BTreeSet<_> = pods.iter().map(Pod::node).collect();
        let Some(first) = names.first() else {
            return Ok(Default::default());
        };
        let name = (names.len() == 1).then(|| first.to_string());
        let mut nodes = Selection {
            name,
            ..Selection::default()
        }
        .nodes(&self.client)
        .await?;
        nodes.retain(|node| names.contains(node.metadata.name.as_str()));
        Ok((nodes, pods))
    }
}

/// Kubernetes' clients expect a refusal as a Status object.
fn status(HttpError(code, message): HttpError) -> Response {
    let reason = code.canonical_reason().unwrap_or_default().replace(' ', "");
    let status = json!({
        "kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Failure",
        "code": code.as_u16(), "reason": reason, "message": message.trim_end(),
    });
    let mut response = reply::full(reply::JSON, status.to_string());
    *response.status_mut() = code;
    response
}
