//! The join port's routes, messages and errors. Different versions of Plimsoll exchange these, so
//! they are a wire format.

use std::net::IpAddr;

use http::StatusCode;
use plimsoll_model::Version;
use plimsoll_serving::reply::HttpError;
use serde::{Deserialize, Serialize};

use crate::config::{HostSettings, NodeRole};
use crate::pki::PkiFiles;
use crate::state::host_state::HostState;

/// Serves the authority's certificates, to anyone.
pub const AUTHORITY_PATH: &str = "/v1/authority";
/// Takes a [`JoinRequest`], and answers with a [`JoinResponse`].
pub const JOIN_PATH: &str = "/v1/join";

#[derive(Serialize, Deserialize)]
pub struct JoinRequest {
    pub token: String,
    pub name: String,
    pub role: NodeRole,
    pub addresses: Vec<IpAddr>,
    /// A secret of the new node's, with which it can repeat a join whose answer it lost.
    pub claim: String,
    /// Earlier versions leave this out. Their API server couldn't read encrypted Secrets.
    #[serde(default)]
    pub keeps_a_key_ring: bool,
    /// The version that the new node will run. Earlier versions leave it out.
    #[serde(default)]
    pub kubernetes: Option<Version>,
}

/// Everything that goes into the new node's data folder.
#[derive(Serialize, Deserialize)]
pub struct JoinResponse {
    pub settings: HostSettings,
    #[serde(rename = "secrets")]
    pub pki: PkiFiles,
    #[serde(rename = "known")]
    pub state: HostState,
}

/// A final refusal, which the client doesn't retry.
pub fn forbidden(reason: impl ToString) -> HttpError {
    HttpError(StatusCode::FORBIDDEN, reason.to_string())
}

/// A failure on the server's side, which the client retries.
pub fn unavailable(error: impl Into<anyhow::Error>) -> HttpError {
    HttpError(
        StatusCode::SERVICE_UNAVAILABLE,
        format!("{:#}", error.into()),
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::example_settings;
    use serde_json::json;

    #[test]
    fn the_response_keeps_its_wire_format() {
        let sent = json!({
            "settings": example_settings(false),
            "secrets": {"ca.crt": "pem"},
            "known": {
                "servers": ["192.0.2.1"],
                "epoch": "e",
                "restored": false,
                "hasEtcdData": false,
                "step": 3,
            },
        });
        assert_eq!(json!(JoinResponse::deserialize(&sent).unwrap()), sent);
    }
}
