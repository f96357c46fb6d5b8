//! Why a request failed.

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The server answered, and said no.
    #[error("{message}")]
    Status {
        code: u16,
        reason: String,
        message: String,
    },
    /// No answer came. A write may or may not have happened.
    #[error("can't reach the API server: {0}")]
    Unreachable(String),
    #[error("can't use the kubeconfig: {0}")]
    Kubeconfig(String),
    #[error("malformed request or answer: {0}")]
    Malformed(String),
}

impl Error {
    /// The HTTP status, if the server answered.
    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Status { code, .. } => Some(*code),
            _ => None,
        }
    }

    /// Reads a refusal, which is a Status object unless a proxy wrote it.
    pub(crate) fn refusal(code: u16, body: &[u8]) -> Self {
        match serde_json::from_slice::<kube::core::Status>(body) {
            Ok(status) if !status.message.is_empty() => Self::Status {
                code,
                reason: status.reason,
                message: status.message,
            },
            _ => {
                let text = String::from_utf8_lossy(body.get(..1024).unwrap_or(body));
                Self::Status {
                    code,
                    reason: String::new(),
                    message: format!("HTTP {code}: {}", text.trim()),
                }
            }
        }
    }

    pub(crate) fn unreachable(error: &dyn std::error::Error) -> Self {
        Self::Unreachable(with_causes(error))
    }

    pub(crate) fn kubeconfig(error: &dyn std::error::Error) -> Self {
        Self::Kubeconfig(with_causes(error))
    }
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        Self::Malformed(error.to_string())
    }
}

fn with_causes(error: &dyn std::error::Error) -> String {
    let mut text = error.to_string();
    for cause in
        std::iter::successors(error.source(), |error| error.source()).map(ToString::to_string)
    {
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
}
