//! Join tokens. One is good for nothing but a join, and the cluster keeps only its digest.
//!
//! That is in a ConfigMap, so that deleting the ConfigMap ends the token. It counts only with the
//! authority's signature.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use plimsoll_api::{Client, Patch, escape};
use plimsoll_pki::CertificateInfo;
use serde_json::{Value, json};

use crate::cluster::Role;
use crate::credentials::signature;
use crate::layout::Layout;
use crate::objects::{CONFIG_MAPS, text};
use crate::util::{now, random_hex, sha256};

const LABEL: &str = "plimsoll.io/join-token";
const PURPOSE: &str = "join token";
/// Until then, whoever brings an expired one is told that it expired.
const KEPT_SECONDS: i64 = 7 * 24 * 3600;

#[derive(Clone)]
pub struct Token {
    id: String,
    secret: String,
}

impl FromStr for Token {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_hex = |part: &str, length| {
            part.len() == length
                && part
                    .bytes()
                    .all(|it| matches!(it, b'0'..=b'9' | b'a'..=b'f'))
        };
        match text.split_once('.') {
            Some((id, secret)) if is_hex(id, 8) && is_hex(secret, 32) => Ok(Self {
                id: id.into(),
                secret: secret.into(),
            }),
            _ => Err(
                "the token is malformed: it is 8 hexadecimal digits, a dot and 32 more, as \
                 `plimsoll token` prints it",
            ),
        }
    }
}

impl fmt::Display for Token {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}.{}", self.id, self.secret)
    }
}

impl Token {
    /// `layout` is a control-plane node's. Also removes those that expired long ago.
    pub async fn create(
        layout: &Layout,
        client: &Client,
        role: Role,
        life: Duration,
    ) -> Result<Self> {
        let all = client
            .list::<Value>(&format!("{CONFIG_MAPS}?labelSelector={}", escape(LABEL)))
            .await?;
        for old in all
            .items
            .iter()
            .filter(|map| expiry(map).as_second() + KEPT_SECONDS < now())
        {
            // Another may have been quicker.
            let _ = client
                .delete(
                    &format!("{CONFIG_MAPS}/{}", escape(text(&old["metadata"]["name"]))),
                    &json!({}),
                )
                .await;
        }
        let token = Self {
            id: random_hex(8)?,
            secret: random_hex(32)?,
        };
        let map = json!({
            "metadata": {"name": token.name(), "labels": {LABEL: ""}},
            "data": {"sha256": sha256(&token.secret), "role": role, "expires": Timestamp::now().checked_add(life)?},
        });
        let uid = client.post::<Value>(CONFIG_MAPS, &map).await?["metadata"]["uid"].take();
        let signed = json!({"data": {"signature": signature::sign(layout, PURPOSE, &terms(&uid, &map["data"]))?}});
        client
            .patch::<Value>(
                &format!("{CONFIG_MAPS}/{}", token.name()),
                Patch::Merge,
                &signed,
            )
            .await?;
        Ok(token)
    }

    fn name(&self) -> String {
        format!("plimsoll-token-{}", self.id)
    }

    /// What the cluster keeps of it.
    pub async fn look_up(&self, client: &Client) -> Result<Value> {
        Ok(client
            .get_opt(&format!("{CONFIG_MAPS}/{}", self.name()))
            .await?
            .unwrap_or_default())
    }

    /// Whether it lets a node of this role in. Only who has the secret learns anything more than
    /// "no".
    pub fn admits(
        &self,
        stored: &Value,
        trusted: &[CertificateInfo],
        role: Role,
        now: Timestamp,
    ) -> Result<(), String> {
        let (metadata, data) = (&stored["metadata"], &stored["data"]);
        if data["sha256"] != sha256(&self.secret) || !metadata["deletionTimestamp"].is_null() {
            Err("the token is wrong, or was deleted: make another with `plimsoll token`".into())
        } else if !signature::is_genuine(
            trusted,
            PURPOSE,
            &terms(&metadata["uid"], data),
            text(&data["signature"]),
        ) {
            Err(
                "the token's ConfigMap isn't as a control-plane node signed it: make another with \
                 `plimsoll token`"
                    .into(),
            )
        } else if expiry(stored) <= now {
            Err(format!(
                "the token expired at {:.0}: make another with `plimsoll token`",
                expiry(stored)
            ))
        } else if role == Role::ControlPlane && data["role"] != json!(role) {
            Err(
                "the token admits only workers: make another with `plimsoll token --control-plane`"
                    .into(),
            )
        } else {
            Ok(())
        }
    }
}

/// What is signed. With the UID, a deleted token can't be put back from a copy.
fn terms(uid: &Value, data: &Value) -> String {
    json!([uid, data["sha256"], data["role"], data["expires"]]).to_string()
}

/// One whose time can't be read has expired.
fn expiry(stored: &Value) -> Timestamp {
    text(&stored["data"]["expires"])
        .parse()
        .unwrap_or(Timestamp::UNIX_EPOCH)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::credentials::authorities::{self, tests::new_cluster};

    #[test]
    fn no_edit_or_copy_of_a_tokens_config_map_admits() {
        let (_folder, layout) = new_cluster();
        let trusted = authorities::trusted(&layout, authorities::CLUSTER).unwrap();
        let token = Token {
            id: "0".repeat(8),
            secret: "1".repeat(32),
        };
        let mut data = json!({"sha256": sha256(&token.secret), "role": "worker", "expires": "2030-01-01T00:00:00Z"});
        data["signature"] = signature::sign(&layout, PURPOSE, &terms(&json!("uid"), &data))
            .unwrap()
            .into();
        let stored = json!({"metadata": {"uid": "uid"}, "data": data});
        let admits =
            |stored: &Value, role| token.admits(stored, &trusted, role, Timestamp::UNIX_EPOCH);
        assert_eq!(admits(&stored, Role::Worker), Ok(()));
        assert!(
            admits(&stored, Role::ControlPlane)
                .unwrap_err()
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
                admits(&edited, Role::Worker).is_err()
                    && admits(&edited, Role::ControlPlane).is_err(),
                "{field}"
            );
        }
    }
}
