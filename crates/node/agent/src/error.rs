//! Why the agent can't start. Once it has taken the node over, no error ends it.

use crate::pod_manager::TakeoverError;

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("it needs root, to mount volumes and make cgroups")]
    NotRoot,
    #[error(transparent)]
    Config(#[from] plimsoll_node_config::Error),
    #[error(transparent)]
    Certificates(#[from] plimsoll_node_certs::Error),
    #[error(transparent)]
    Host(#[from] plimsoll_node_host::Error),
    #[error(transparent)]
    Server(#[from] plimsoll_node_server::Error),
    #[error(transparent)]
    Takeover(#[from] TakeoverError),
    #[error(transparent)]
    Io(#[from] std::io::Error),
}
