//! Handles one request, from the caller's credentials to the response.

use std::collections::BTreeSet;
use std::time::Duration;

use http::header::{ACCEPT, WARNING};
use http::request::Parts;
use http::{HeaderValue, Method, StatusCode};
use plimsoll_api::Client;
use plimsoll_serving::listen::mark_authenticated;
use plimsoll_serving::reply::{self, HttpError, Response};
use plimsoll_serving::review::AccessReviews;
use rustls::pki_types::CertificateDer;
use serde_json::json;

use super::front_proxy::FrontProxy;
use super::resources::{self, ObjectMetrics};
use super::route::{self, Resource, Route};
use super::summary_cache::SummaryCache;
use super::{GROUP, discovery};
use crate::objects::{ListQuery, Node, Pod};
use crate::summary::SummaryError;

/// How long the answer to a SubjectAccessReview is cached.
const AUTHORIZATION_TTL: Duration = Duration::from_secs(10);
/// Of the nodes that gave no figures, this many are named in `Warning` headers.
const MAX_WARNINGS: usize = 5;
const MAX_WARNING_LENGTH: usize = 256;

pub struct Handler {
    client: Client,
    front_proxy: FrontProxy,
    access_reviews: AccessReviews,
    summaries: SummaryCache,
}

/// The objects that a request is about.
#[derive(Default)]
struct Selected {
    /// The nodes that must be asked.
    nodes: Vec<Node>,
    /// There are none if the request is for nodes.
    pods: Vec<Pod>,
}

impl Handler {
    pub fn new(client: Client, front_proxy: FrontProxy) -> Self {
        Self {
            front_proxy,
            access_reviews: AccessReviews::new(
                client.clone(),
                AUTHORIZATION_TTL,
                AUTHORIZATION_TTL,
            ),
            summaries: SummaryCache::new(client.clone()),
            client,
        }
    }

    pub async fn handle(&self, chain: &[CertificateDer<'_>], request: &Parts) -> Response {
        let outcome = self.try_handle(chain, request).await;
        outcome.unwrap_or_else(status_response)
    }

    async fn try_handle(
        &self,
        chain: &[CertificateDer<'_>],
        request: &Parts,
    ) -> Result<Response, HttpError> {
        let route = Route::parse(&request.uri);
        let verb = route.verb(&request.method);
        self.authorize(chain, request, &route, &verb).await?;
        if request.method != Method::GET || verb == "watch" {
            let message = format!("{GROUP} serves get and list, not {verb}");
            return Err(HttpError(StatusCode::METHOD_NOT_ALLOWED, message));
        }
        match route {
            Route::Metrics {
                resource, query, ..
            } => {
                let accept = request.headers.get(ACCEPT).and_then(|it| it.to_str().ok());
                let as_table = accept.is_some_and(|accept| accept.contains("as=Table"));
                self.metrics(resource, &query, as_table).await
            }
            Route::NonResource(path) => match discovery::document(&path) {
                Some(document) => Ok(reply::full(reply::JSON, document.to_string())),
                None => Err(HttpError::not_found(format!(
                    "{GROUP} has nothing at {path}"
                ))),
            },
        }
    }

    async fn authorize(
        &self,
        chain: &[CertificateDer<'_>],
        request: &Parts,
        route: &Route,
        verb: &str,
    ) -> Result<(), HttpError> {
        let user = self
            .front_proxy
            .authenticate(chain, &request.headers)
            .map_err(|error| {
                tracing::warn!("refused a caller that isn't the front proxy: {error}");
                HttpError(StatusCode::UNAUTHORIZED, "Unauthorized".into())
            })?;
        mark_authenticated(&request.extensions);
        let (field, attributes) = route.attributes(verb);
        if self.access_reviews.allows(&user, field, attributes).await? {
            return Ok(());
        }
        let message = format!(
            "User {:?} cannot {verb} {}",
            user.username,
            request.uri.path()
        );
        Err(HttpError(StatusCode::FORBIDDEN, message))
    }

    async fn metrics(
        &self,
        resource: Resource,
        query: &ListQuery,
        as_table: bool,
    ) -> Result<Response, HttpError> {
        route::check_field_selector(&query.field_selector)?;
        let selected = self
            .select(resource, query)
            .await
            .map_err(|error| match error.code() {
                Some(400) => HttpError::bad_request(error.to_string()),
                _ => unavailable(format!("can't list {}: {error}", resource.name())),
            })?;
        let summaries = self.summaries.get_all(&selected.nodes).await;
        // If no node has answered, an empty list would wrongly say that nothing runs.
        if summaries.by_node.is_empty()
            && let Some(error) = summaries.errors.first()
        {
            return Err(unavailable(error.to_string()));
        }

        let summary_of = |node: &str| summaries.by_node.get(node);
        let nodes = selected.nodes.iter();
        let pods = selected.pods.iter();
        let all: Vec<_> = match resource {
            Resource::Nodes => nodes
                .filter_map(|it| ObjectMetrics::of_node(it, summary_of(&it.metadata.name)?))
                .collect(),
            Resource::Pods => pods
                .filter_map(|it| ObjectMetrics::of_pod(it, summary_of(it.node_name())?))
                .collect(),
        };
        let body = match (&query.name, all.first()) {
            (Some(name), None) => {
                let message = format!("{}.{GROUP} {name:?} not found", resource.name());
                return Err(HttpError::not_found(message));
            }
            _ if as_table => resources::table(resource, &all),
            (Some(_), Some(one)) => one.to_json(resource),
            (None, _) => resources::list(resource, &all),
        };
        let mut response = reply::full(reply::JSON, body.to_string());
        for error in summaries.errors.iter().take(MAX_WARNINGS) {
            if let Some(warning) = warning_header(error) {
                response.headers_mut().append(WARNING, warning);
            }
        }
        Ok(response)
    }

    async fn select(
        &self,
        resource: Resource,
        query: &ListQuery,
    ) -> Result<Selected, plimsoll_api::Error> {
        if resource == Resource::Nodes {
            let nodes = query.nodes(&self.client).await?;
            return Ok(Selected {
                nodes,
                pods: Vec::new(),
            });
        }
        let pods = query.pods(&self.client).await?;
        let node_names: BTreeSet<_> = pods.iter().map(Pod::node_name).collect();
        let Some(first) = node_names.first() else {
            return Ok(Selected::default());
        };
        // A field selector can name only one node. For more, all nodes are listed.
        let node_query = ListQuery {
            name: (node_names.len() == 1).then(|| first.to_string()),
            ..ListQuery::default()
        };
        let mut nodes = node_query.nodes(&self.client).await?;
        nodes.retain(|node| node_names.contains(node.metadata.name.as_str()));
        Ok(Selected { nodes, pods })
    }
}

fn unavailable(message: String) -> HttpError {
    HttpError(StatusCode::SERVICE_UNAVAILABLE, message)
}

/// kubectl prints such a header as a warning. It may hold only printable ASCII.
fn warning_header(error: &SummaryError) -> Option<HeaderValue> {
    let mut text = error.to_string();
    text.retain(|c| matches!(c, ' '..='~'));
    text.truncate(MAX_WARNING_LENGTH);
    format!("299 - {}", json!(text)).parse().ok()
}

/// Kubernetes' clients expect an error as a Status object.
fn status_response(HttpError(code, message): HttpError) -> Response {
    let status = json!({
        "kind": "Status",
        "apiVersion": "v1",
        "metadata": {},
        "status": "Failure",
        "code": code.as_u16(),
        "reason": code.canonical_reason().unwrap_or_default().replace(' ', ""),
        "message": message.trim_end(),
    });
    let mut response = reply::full(reply::JSON, status.to_string());
    *response.status_mut() = code;
    response
}
