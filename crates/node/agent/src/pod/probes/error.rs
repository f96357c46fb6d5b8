//! The errors of network probes and HTTP hooks, and which of them count against the container.

use std::{io, sync::Arc, time::Duration};

use plimsoll_cri::Code;

type Source = Box<dyn std::error::Error + Send + Sync>;

/// Why a request to a container got no usable response.
#[derive(Debug, thiserror::Error)]
pub enum ProbeError {
    #[error("it has no handler")]
    NoHandler,
    #[error("the pod has no address")]
    NoPodIp,
    #[error("the container has no port named {0:?}")]
    UnknownPortName(String),
    #[error("invalid port number: {0}")]
    InvalidPort(i32),
    #[error("\"{0:.253}\" is not a host name or an IP address")]
    InvalidHost(String),
    #[error("it has {count} headers, and at most {limit} can be sent")]
    TooManyRequestHeaders { count: usize, limit: usize },
    #[error("the node is still looking up {0} other host names")]
    TooManyLookups(usize),
    #[error("the server and this agent may share no TLS cipher or curve: {0}")]
    NoCommonCipher(io::Error),
    #[error("can't read the answer's body: {0}")]
    UnreadableBody(Source),
    /// The agent's own client can't make this request, or take its response.
    #[error("{0}")]
    Client(Source),

    #[error("dial tcp: lookup {host}: {cause}")]
    Lookup { host: String, cause: Arc<io::Error> },
    #[error("dial tcp {host}:{port}: connect: {}", in_go_style(.cause))]
    Connect {
        host: String,
        port: u16,
        cause: io::Error,
    },
    /// The connection broke, or the server doesn't speak the protocol.
    #[error("{0}")]
    Transport(Source),
    #[error("context deadline exceeded: no answer within {}s", .0.as_secs())]
    Timeout(Duration),
    #[error("invalid header field value for {0:?}")]
    InvalidHeaderValue(String),
    #[error("unsupported protocol scheme or port")]
    UnsupportedUrl,
    #[error("failed to parse Location header {0:?}")]
    InvalidLocation(String),
    #[error("stopped after {0} redirects")]
    TooManyRedirects(usize),
    #[error("http: server gave HTTP response to HTTPS client")]
    NotTls,
    /// The caller can try again with a higher limit.
    #[error("the answer has more headers than there was room for")]
    TooManyResponseHeaders,
    #[error(
        "timeout: failed to connect service {address:?} within {}s: context deadline exceeded",
        limit.as_secs()
    )]
    GrpcConnect { address: String, limit: Duration },
    #[error("this server does not implement the grpc health protocol (grpc.health.v1.Health)")]
    NoGrpcHealthService,
    #[error("health rpc probe failed: {code:?}: {message}")]
    GrpcStatus { code: Code, message: String },

    /// Another error, with the URL that was requested, cut to a length that suits an event.
    #[error("Get \"{url:.1024}\": {cause}")]
    Get { url: String, cause: Box<Self> },
}

impl ProbeError {
    /// Whether the error says nothing about the container's health. The probe's result is then
    /// unknown, and doesn't count as a failure.
    pub fn is_inconclusive(&self) -> bool {
        match self {
            Self::NoHandler
            | Self::NoPodIp
            | Self::UnknownPortName(_)
            | Self::InvalidPort(_)
            | Self::InvalidHost(_)
            | Self::TooManyRequestHeaders { .. }
            | Self::TooManyLookups(_)
            | Self::NoCommonCipher(_)
            | Self::UnreadableBody(_)
            | Self::Client(_) => true,
            Self::Lookup { .. }
            | Self::Connect { .. }
            | Self::Transport(_)
            | Self::Timeout(_)
            | Self::InvalidHeaderValue(_)
            | Self::UnsupportedUrl
            | Self::InvalidLocation(_)
            | Self::TooManyRedirects(_)
            | Self::NotTls
            | Self::TooManyResponseHeaders
            | Self::GrpcConnect { .. }
            | Self::NoGrpcHealthService
            | Self::GrpcStatus { .. } => false,
            Self::Get { cause, .. } => cause.is_inconclusive(),
        }
    }

    pub(super) fn client(cause: impl Into<Source>) -> Self {
        Self::Client(cause.into())
    }

    pub(super) fn transport(cause: impl Into<Source>) -> Self {
        Self::Transport(cause.into())
    }

    /// Adds the URL to the message. The two errors that callers retry on are left as they are.
    pub(super) fn with_url(self, url: &impl ToString) -> Self {
        match self {
            Self::NotTls | Self::TooManyResponseHeaders => self,
            cause => Self::Get {
                url: url.to_string(),
                cause: Box::new(cause),
            },
        }
    }
}

/// Words an error as Go does, since alerts match on that: in lower case, without its number.
fn in_go_style(error: &io::Error) -> String {
    let text = error.to_string();
    text.split(" (os").next().unwrap_or_default().to_lowercase()
}
