//! The types of requests and responses, and the error that a handler returns.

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

/// The status and the message of a request that wasn't served. kubectl shows the message to its
/// user.
#[derive(Debug, PartialEq)]
pub struct HttpError(pub StatusCode, pub String);

impl HttpError {
    pub fn bad_request(message: impl Into<String>) -> Self {
        Self(StatusCode::BAD_REQUEST, message.into())
    }

    pub fn not_found(message: impl Into<String>) -> Self {
        Self(StatusCode::NOT_FOUND, message.into())
    }

    /// An internal server error.
    pub fn failed(message: impl Into<String>) -> Self {
        Self(StatusCode::INTERNAL_SERVER_ERROR, message.into())
    }

    pub fn into_response(self) -> Response {
        let Self(status, message) = self;
        let mut response = full(TEXT, message);
        *response.status_mut() = status;
        response
    }
}

/// A successful response whose body is already in memory.
pub fn full(content_type: &'static str, body: impl Into<Bytes>) -> Response {
    let body = Full::new(body.into()).map_err(|never| match never {});
    streamed(content_type, body.boxed_unsync())
}

/// A successful response whose body is sent as it is produced.
pub fn streamed(content_type: &'static str, body: Body) -> Response {
    let mut response = Response::new(body);
    let headers = response.headers_mut();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    // Logs and messages hold users' text, which a browser must not take for HTML.
    headers.insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}
