//! `/stats/summary` and the `/metrics` endpoints, whose bodies come from the stats provider.

use futures::TryStreamExt;
use http::StatusCode;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use plimsoll_base::prometheus;
use plimsoll_node_stats::{StatsEndpoint, StatsError};
use plimsoll_serving::reply::{self, HttpError, Response};

use super::{Parameters, Server};

pub(super) async fn summary(server: &Server, query: &Parameters) -> Result<Response, HttpError> {
    let only_cpu_and_memory = match query
        .get("only_cpu_and_memory")
        .map(str::to_ascii_lowercase)
        .as_deref()
    {
        Some("true" | "t" | "1") => true,
        Some("false" | "f" | "0" | "") | None => false,
        Some(other) => {
            return Err(HttpError::bad_request(format!(
                "only_cpu_and_memory is {other:?}, not true or false"
            )));
        }
    };
    let endpoint = StatsEndpoint::Summary {
        only_cpu_and_memory,
    };
    answer(server, endpoint, reply::JSON).await
}

pub(super) async fn metrics(
    server: &Server,
    endpoint: StatsEndpoint,
) -> Result<Response, HttpError> {
    answer(server, endpoint, prometheus::CONTENT_TYPE).await
}

async fn answer(
    server: &Server,
    endpoint: StatsEndpoint,
    content_type: &'static str,
) -> Result<Response, HttpError> {
    let chunks = server.stats.render(endpoint, server.node.pods()).await;
    let chunks = chunks.map_err(|error| match error {
        StatsError::Busy => HttpError(StatusCode::TOO_MANY_REQUESTS, error.to_string()),
        StatsError::Unreadable => HttpError::failed(error.to_string()),
    })?;
    Ok(reply::streamed(
        content_type,
        StreamBody::new(chunks.map_ok(Frame::data)).boxed_unsync(),
    ))
}
