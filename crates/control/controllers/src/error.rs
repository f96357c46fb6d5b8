//! Why a reconcile failed. Its key is then tried again, with back-off.

/// The result of a reconcile, or of one of its steps.
pub type Result<T = (), E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Api(#[from] plimsoll_api::Error),
    #[error("malformed request or answer: {0}")]
    Json(#[from] serde_json::Error),
    #[error("the {kind} {name} can't be read: {why}")]
    Unreadable {
        kind: String,
        name: String,
        why: String,
    },
    #[error("no {kind} can be named {name:?}")]
    InvalidName { kind: String, name: String },
    #[error("{root} doesn't serve aggregated discovery")]
    NoAggregatedDiscovery { root: &'static str },
    #[error("the API server has no {kind} in {api_version}")]
    UnknownKind { api_version: String, kind: String },
    /// An error that only one controller has, and that nothing else needs to tell apart.
    #[error(transparent)]
    Controller(Box<dyn std::error::Error>),
}

impl Error {
    /// Wraps a controller's own typed error.
    pub fn controller(error: impl std::error::Error + 'static) -> Self {
        Self::Controller(Box::new(error))
    }

    /// The error of the request that failed, if one did.
    pub fn api(&self) -> Option<&plimsoll_api::Error> {
        match self {
            Self::Api(error) => Some(error),
            _ => None,
        }
    }

    /// The HTTP status, if the API server refused a request.
    pub fn code(&self) -> Option<u16> {
        self.api()?.code()
    }
}

/// Takes a refusal with this HTTP status for success.
pub fn ignore_status<T>(code: u16, result: Result<T>) -> Result {
    match result {
        Err(error) if error.code() != Some(code) => Err(error),
        _ => Ok(()),
    }
}

/// For a write that an object which is gone doesn't need.
pub fn ignore_not_found<T>(result: Result<T>) -> Result {
    ignore_status(404, result)
}
