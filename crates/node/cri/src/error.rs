//! How a call to the runtime failed.

use std::time::Duration;

use tonic::{Code, Status};

/// A failed call. It displays as the runtime's own message.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    code: Code,
    message: String,
    interrupted: bool,
}

impl Error {
    pub(crate) fn timed_out(limit: Duration) -> Self {
        let message = format!("the runtime gave no answer within {} s", limit.as_secs());
        Status::deadline_exceeded(message).into()
    }

    pub fn code(&self) -> Code {
        self.code
    }

    /// The message with its code, as Go's gRPC library prints it and kubelet passes it on.
    pub fn with_code(&self) -> String {
        format!("rpc error: code = {:?} desc = {}", self.code, self.message)
    }

    /// Whether the call may have been cut short rather than refused, as when the runtime restarts.
    pub fn is_interruption(&self) -> bool {
        self.interrupted
    }

    /// Whether the response was larger than the runtime sends, or than we accept, in one message.
    pub fn is_too_large(&self) -> bool {
        matches!(self.code, Code::ResourceExhausted | Code::OutOfRange)
    }
}

impl From<Status> for Error {
    fn from(status: Status) -> Self {
        let code = status.code();
        // A containerd that is stopping reports some cancelled calls with the code `Unknown`, and
        // only Go's text for the cancellation tells them from refusals.
        let interrupted = matches!(code, Code::Unavailable | Code::Cancelled | Code::Internal)
            || status.message().contains("context canceled");
        Self {
            code,
            message: status.message().into(),
            interrupted,
        }
    }
}

/// Turns the runtime's "not found" into `None`.
pub fn found<T>(result: Result<T, Error>) -> Result<Option<T>, Error> {
    match result {
        Err(error) if error.code == Code::NotFound => Ok(None),
        other => other.map(Some),
    }
}
