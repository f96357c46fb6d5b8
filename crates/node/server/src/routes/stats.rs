//! `/stats/summary` and the pages under `/metrics`.

use futures::TryStreamExt;
use http::StatusCode;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use plimsoll_node_stats::{Error, Page};

use super::Parameters;
use crate::Server;
use crate::reply::{self, HttpError, Response};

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
    answer(
        server,
        Page::Summary {
            only_cpu_and_memory,
        },
        reply::JSON,
    )
    .await
}

pub(super) async fn metrics(server: &Server, page: Page) -> Result<Response, HttpError> {
    answer(server, page, "text/plain; version=0.0.4; charset=utf-8").await
}

async fn answer(
    server: &Server,
    page: Page,
    content_type: &'static str,
) -> Result<Response, HttpError> {
    let pieces = server.stats.page(page, server.node.pods()).await;
    let pieces = pieces.map_err(|error| match error {
        Error::Busy => HttpError(StatusCode::TOO_MANY_REQUESTS, error.to_string()),
        Error::Unreadable => HttpError::failed(error.to_string()),
    })?;
    Ok(reply::streamed(
        content_type,
        StreamBody::new(pieces.map_ok(Frame::data)).boxed_unsync(),
    ))
}
