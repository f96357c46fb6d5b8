//! Join tokens. A token is good for nothing but a join, and the cluster keeps only its digest.
//!
//! The digest is in a ConfigMap, so deleting that revokes the token. The ConfigMap counts only if
//! the authority has signed it.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Result, anyhow};
use jiff::Timestamp;
use plimsoll_api::{Client, Patch, escape};
use plimsoll_pki::CertificateInfo;
use serde_json::{Value, json};

use crate::api::{CONFIG_MAPS, text};
use crate::config::{FolderLayout, NodeRole};
use crate::pki::{authorities, signature};
use crate::util::{now, random_hex, read_text, sha256};

const LABEL: &str = "plimsoll.io/join-token";
const PURPOSE: &str = "join token";
/// An expired token is kept for this long, so that whoever uses it is told that it expired.
const KEPT_SECONDS: i64 = 7 * 24 * 3600;

/// A token in the form `ID.SECRET`.
#[derive(Clone)]
pub struct JoinToken {
    id: String,
    secret: String,
}

/// Why a token admits no one, or not this node.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum JoinTokenError {
    #[error(
        "the token is malformed: it is 8 hexadecimal digits, a dot and 32 more, as `plimsoll \
         token` prints it"
    )]
    Malformed,
    #[error("the token is wrong, or was deleted: make another with `plimsoll token`")]
    Unknown,
    #[error(
        "the token's ConfigMap isn't as a control-plane node signed it: make another with \
         `plimsoll token`"
    )]
    BadSignature,
    #[error("the token expired at {0:.0}: make another with `plimsoll token`")]
    Expired(Timestamp),
    #[error("the token admits only workers: make another with `plimsoll token --control-plane`")]
    WorkersOnly,
}

/// Creates a token, and returns the arguments for `plimsoll` that join `server` with it. `layout`
/// must be that control-plane node's.
pub async fn create_join_args(
    layout: &FolderLayout,
    admin: &Client,
    server: IpAddr,
    role: NodeRole,
    ttl: Duration,
) -> Result<Vec<String>> {
    let token = JoinToken::create(layout, admin, role, ttl).await?;
    let signer = CertificateInfo::parse(&read_text(&layout.pki("ca.key"))?);
    let hash = authorities::hash(&signer.map_err(|cause| anyhow!("{cause}"))?);
    let mut args = vec![
        "join".into(),
        server.to_string(),
        "--token".into(),
        token.to_string(),
        "--ca-hash".into(),
        hash,
    ];
    if role == NodeRole::ControlPlane {
        args.push("--control-plane".into());
    }
    Ok(args)
}

impl JoinToken {
    async fn create(
        layout: &FolderLayout,
        client: &Client,
        role: NodeRole,
        ttl: Duration,
    ) -> Result<Self> {
        delete_long_expired(client).await?;
        let token = Self {
            id: random_hex(8)?,
            secret: random_hex(32)?,
        };
        let expires = Timestamp::now().checked_add(ttl)?;
        let map = json!({
            "metadata": {"name": token.name(), "labels": {LABEL: ""}},
            "data": {"sha256": sha256(&token.secret), "role": role, "expires": expires},
        });
        // The signature covers the UID, which is known only once the ConfigMap exists.
        let created: Value = client.post(CONFIG_MAPS, &map).await?;
        let signed = signed_text(&created["metadata"]["uid"], &map["data"]);
        let patch = json!({"data": {"signature": signature::sign(layout, PURPOSE, &signed)?}});
        client
            .patch::<Value>(&token.path(), Patch::Merge, &patch)
            .await?;
        Ok(token)
    }

    fn name(&self) -> String {
        format!("plimsoll-token-{}", self.id)
    }

    fn path(&self) -> String {
        format!("{CONFIG_MAPS}/{}", self.name())
    }

    /// The token's ConfigMap, or null if there is none.
    pub async fn get_config_map(&self, client: &Client) -> Result<Value> {
        Ok(client.get_opt(&self.path()).await?.unwrap_or_default())
    }

    /// Checks that the token admits a node of this role. `stored` is its ConfigMap.
    ///
    /// The secret is checked first, so a caller without it learns nothing about the token.
    pub fn verify(
        &self,
        stored: &Value,
        trusted: &[CertificateInfo],
        role: NodeRole,
        now: Timestamp,
    ) -> Result<(), JoinTokenError> {
        let metadata = &stored["metadata"];
        let data = &stored["data"];
        if data["sha256"] != sha256(&self.secret) || !metadata["deletionTimestamp"].is_null() {
            return Err(JoinTokenError::Unknown);
        }
        let signed = signed_text(&metadata["uid"], data);
        if !signature::is_genuine(trusted, PURPOSE, &signed, text(&data["signature"])) {
            return Err(JoinTokenError::BadSignature);
        }
        if expiry(stored) <= now {
            return Err(JoinTokenError::Expired(expiry(stored)));
        }
        if role == NodeRole::ControlPlane && data["role"] != json!(role) {
            return Err(JoinTokenError::WorkersOnly);
        }
        Ok(())
    }
}

impl FromStr for JoinToken {
    type Err = JoinTokenError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_hex = |part: &str, length| {
            part.len() == length
                && part
                    .bytes()
                    .all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
        };
        match text.split_once('.') {
            Some((id, secret)) if is_hex(id, 8) && is_hex(secret, 32) => Ok(Self {
                id: id.into(),
                secret: secret.into(),
            }),
            _ => Err(JoinTokenError::Malformed),
        }
    }
}

impl fmt::Display for JoinToken {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}.{}", self.id, self.secret)
    }
}

async fn delete_long_expired(client: &Client) -> Result<()> {
    let all = format!("{CONFIG_MAPS}?labelSelector={}", escape(LABEL));
    for map in client.list::<Value>(&all).await?.items {
        if expiry(&map).as_second() + KEPT_SECONDS < now() {
            let path = format!("{CONFIG_MAPS}/{}", escape(text(&map["metadata"]["name"])));
            // Another node may have deleted it already.
            let _ = client.delete(&path, &json!({})).await;
        }
    }
    Ok(())
}

/// What the authority signs. It includes the UID, so a deleted token can't be restored from a copy.
fn signed_text(uid: &Value, data: &Value) -> String {
    json!([uid, data["sha256"], data["role"], data["expires"]]).to_string()
}

/// A token whose expiry can't be read counts as expired.
fn expiry(stored: &Value) -> Timestamp {
    text(&stored["data"]["expires"])
        .parse()
        .unwrap_or(Timestamp::UNIX_EPOCH)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pki::test_cluster;

    #[test]
    fn no_edit_or_copy_of_a_tokens_config_map_admits() {
        let (_folder, layout) = test_cluster();
        let trusted = authorities::trusted(&layout, authorities::CLUSTER).unwrap();
        let token = JoinToken {
            id: "0".repeat(8),
            secret: "1".repeat(32),
        };
        let mut data = json!({
            "sha256": sha256(&token.secret),
            "role": "worker",
            "expires": "2030-01-01T00:00:00Z",
        });
        data["signature"] = signature::sign(&layout, PURPOSE, &signed_text(&json!("uid"), &data))
            .unwrap()
            .into();
        let stored = json!({"metadata": {"uid": "uid"}, "data": data});
        let admits =
            |stored: &Value, role| token.verify(stored, &trusted, role, Timestamp::UNIX_EPOCH);
        assert_eq!(admits(&stored, NodeRole::Worker), Ok(()));
        assert!(
            admits(&stored, NodeRole::ControlPlane)
                .unwrap_err()
                .to_string()
                .contains("only workers")
        );
        for (part, field, value) in [
            ("data", "role", json!("control-plane")),
            ("data", "expires", json!("9999-12-31T23:59:59Z")),
            ("data", "signature", Value::Null),
            ("metadata", "uid", json!("a copy's")),
            (
                "metadata",
                "deletionTimestamp",
                json!("2029-01-01T00:00:00Z"),
            ),
        ] {
            let mut edited = stored.clone();
            edited[part][field] = value;
            assert!(
                admits(&edited, NodeRole::Worker).is_err()
                    && admits(&edited, NodeRole::ControlPlane).is_err(),
                "{field}"
            );
        }
    }
}
