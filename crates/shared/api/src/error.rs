//! Why a request failed, and the questions that callers ask about it.
//!
//! Callers never look at a message. What the API server tells only in words is classified here,
//! once, when its answer is read.

use kube::core::Status;

/// How much of an answer that isn't a Status object goes into the message.
const MAX_QUOTED_BYTES: usize = 1024;

/// A failed request.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The server answered with an error status.
    #[error("{message}")]
    Status {
        code: u16,
        /// Such as `NotFound` or `AlreadyExists`. It is empty if the server gave none.
        reason: String,
        message: String,
        details: StatusDetails,
    },
    /// No answer came. A write may or may not have happened.
    #[error("can't reach the API server: {0}")]
    Unreachable(String),
    /// The kubeconfig, or a file or plugin that it names, can't be used.
    #[error("can't use the kubeconfig: {0}")]
    Kubeconfig(String),
    /// The request couldn't be encoded, or the answer couldn't be decoded.
    #[error("malformed request or answer: {0}")]
    Malformed(String),
}

/// What an error status says beyond its code and reason. Read it through [`Error`]'s methods.
#[derive(Clone, Debug)]
pub struct StatusDetails {
    object_name: Option<Box<str>>,
    cause: Option<StatusCause>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum StatusCause {
    NamespaceTerminating,
    EtcdFull,
    WebhookDenial,
}

impl StatusCause {
    fn of(code: u16, status: &Status) -> Option<Self> {
        let mut causes = status.details.iter().flat_map(|details| &details.causes);
        // The API server marks neither of the last two in any way but by its message.
        if causes.any(|cause| cause.reason == "NamespaceTerminating") {
            Some(Self::NamespaceTerminating)
        } else if status.message.starts_with("admission webhook ") {
            Some(Self::WebhookDenial)
        } else if code == 500 && status.message.ends_with("database space exceeded") {
            Some(Self::EtcdFull)
        } else {
            None
        }
    }
}

impl Error {
    /// Reads an error answer, which is a Status object unless a proxy wrote it.
    pub fn from_response(code: u16, body: &[u8]) -> Self {
        match serde_json::from_slice::<Status>(body) {
            Ok(status) if !status.message.is_empty() => Self::from_status(code, status),
            _ => {
                let text = String::from_utf8_lossy(body.get(..MAX_QUOTED_BYTES).unwrap_or(body));
                Self::status(code, "", &format!("HTTP {code}: {}", text.trim()))
            }
        }
    }

    /// The error for a Status object that has only these fields.
    pub fn status(code: u16, reason: &str, message: &str) -> Self {
        Self::from_status(code, Status::failure(message, reason))
    }

    fn from_status(code: u16, status: Status) -> Self {
        let cause = StatusCause::of(code, &status);
        let object_name = status
            .details
            .map(|details| details.name.into_boxed_str())
            .filter(|name| !name.is_empty());
        Self::Status {
            code,
            reason: status.reason,
            message: status.message,
            details: StatusDetails { object_name, cause },
        }
    }

    /// The HTTP status, if the server answered.
    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Status { code, .. } => Some(*code),
            _ => None,
        }
    }

    /// The Status object's reason, or an empty string if there is none.
    pub fn reason(&self) -> &str {
        match self {
            Self::Status { reason, .. } => reason,
            _ => "",
        }
    }

    /// The name of the object that the error is about. A 404 without one means that the server
    /// doesn't serve the kind, and says nothing of the object.
    pub fn object_name(&self) -> Option<&str> {
        self.details()?.object_name.as_deref()
    }

    /// Whether the status is 404. See also [`Self::object_name`].
    pub fn is_not_found(&self) -> bool {
        self.code() == Some(404)
    }

    /// Whether the status is 409: the object has changed since it was read, or exists already.
    pub fn is_conflict(&self) -> bool {
        self.code() == Some(409)
    }

    /// Whether a create met an object of the same name.
    pub fn is_already_exists(&self) -> bool {
        self.is_conflict() && self.reason() == "AlreadyExists"
    }

    /// Whether a create was refused because its namespace is being deleted.
    pub fn is_namespace_terminating(&self) -> bool {
        self.cause() == Some(StatusCause::NamespaceTerminating)
    }

    /// Whether etcd has reached its quota, and refuses all writes.
    pub fn is_etcd_full(&self) -> bool {
        self.cause() == Some(StatusCause::EtcdFull)
    }

    /// Whether an admission webhook denied the write. A webhook may choose any code.
    pub fn is_webhook_denial(&self) -> bool {
        self.cause() == Some(StatusCause::WebhookDenial)
    }

    fn details(&self) -> Option<&StatusDetails> {
        match self {
            Self::Status { details, .. } => Some(details),
            _ => None,
        }
    }

    fn cause(&self) -> Option<StatusCause> {
        self.details()?.cause
    }

    pub(crate) fn unreachable(error: &dyn std::error::Error) -> Self {
        Self::Unreachable(with_sources(error))
    }

    pub(crate) fn kubeconfig(error: &dyn std::error::Error) -> Self {
        Self::Kubeconfig(with_sources(error))
    }
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        Self::Malformed(error.to_string())
    }
}

/// The error's message, followed by those of its sources that it doesn't already quote.
fn with_sources(error: &dyn std::error::Error) -> String {
    let mut text = error.to_string();
    for source in std::iter::successors(error.source(), |error| error.source()) {
        let message = source.to_string();
        if !text.contains(&message) {
            text = format!("{text}: {message}");
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn answer(code: u16, status: Value) -> Error {
        Error::from_response(code, status.to_string().as_bytes())
    }

    #[test]
    fn a_missing_object_is_told_from_a_missing_kind() {
        let object = answer(404, json!({"message": "gone", "details": {"name": "web"}}));
        assert!(object.is_not_found());
        assert_eq!(object.object_name(), Some("web"));

        let kind = answer(404, json!({"message": "no such resource", "details": {}}));
        assert!(kind.is_not_found());
        assert_eq!(kind.object_name(), None);

        let plain = Error::from_response(404, b"404 page not found\n");
        assert_eq!(plain.to_string(), "HTTP 404: 404 page not found");
        assert_eq!(plain.object_name(), None);
    }

    #[test]
    fn causes_are_classified() {
        let details = json!({"causes": [{"reason": "NamespaceTerminating"}]});
        let terminating = answer(403, json!({"message": "no", "details": details}));
        assert!(terminating.is_namespace_terminating());
        assert!(!Error::status(403, "Forbidden", "no").is_namespace_terminating());

        let full = "etcdserver: mvcc: database space exceeded";
        assert!(Error::status(500, "", full).is_etcd_full());
        assert!(!Error::status(500, "", "etcdserver: request timed out").is_etcd_full());

        let denial = Error::status(500, "", &format!("admission webhook \"a\" denied: {full}"));
        assert!(denial.is_webhook_denial() && !denial.is_etcd_full());

        assert!(Error::status(409, "AlreadyExists", "there").is_already_exists());
        let stale = Error::status(409, "Conflict", "stale");
        assert!(stale.is_conflict() && !stale.is_already_exists());
    }
}
