//! Responses, and refusals that become responses.

use std::io;

use bytes::Bytes;
use http::header::{CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use http::{HeaderValue, StatusCode};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};

pub type Body = UnsyncBoxBody<Bytes, io::Error>;
pub type Response = http::Response<Body>;
pub type Request = http::Request<hyper::body::Incoming>;

pub const TEXT: &str = "text/plain; charset=utf-8";
pub const JSON: &str = "application/json";

/// Why a request wasn't served. kubectl shows the message to its user.
#[derive(Debug, PartialEq)]
pub struct Refusal(pub StatusCode, pub String);

impl Refusal {
    pub fn bad_request(message: impl Into<String>) -> Self {
        Self(StatusCode::BAD_REQUEST, message.into())
    }

    pub fn not_found(message: impl Into<String>) -> Self {
        Self(StatusCode::NOT_FOUND, message.into())
    }

    pub fn failed(message: impl Into<String>) -> Self {
        Self(StatusCode::INTERNAL_SERVER_ERROR, message.into())
    }

    pub fn into_response(self) -> Response {
        let mut response = whole(TEXT, self.1);
        *response.status_mut() = self.0;
        response
    }
}

pub fn whole(content_type: &'static str, body: impl Into<Bytes>) -> Response {
    streamed(
        content_type,
        Full::new(body.into())
            .map_err(|never| match never {})
            .boxed_unsync(),
    )
}

pub fn streamed(content_type: &'static str, body: Body) -> Response {
    let mut response = Response::new(body);
    response
        .headers_mut()
        .insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    // Logs and messages hold users' text, which a browser must not take for a page.
    response
        .headers_mut()
        .insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}
