//! Join tokens. One is good for nothing but a join, and the cluster keeps only its digest.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use plimsoll_api::{Client, escape};
use serde_json::{Value, json};

use crate::cluster::Role;
use crate::objects::{CONFIG_MAPS, items, text};
use crate::util::{now, random_hex, sha256};

const LABEL: &str = "plimsoll.io/join-token";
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
        let is_hex =
            |part: &str, length| part.len() == length && part.bytes().all(|it| matches!(it, b'0'..=b'9' | b'a'..=b'f'));
        match text.split_once('.') {
            Some((id, secret)) if is_hex(id, 8) && is_hex(secret, 32) => {
                Ok(Self { id: id.into(), secret: secret.into() })
            }
            _ => Err(
                "the token is malformed: it is 8 hexadecimal digits, a dot and 32 more, as `plimsoll token` prints it",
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
    /// Also removes those that expired long ago.
    pub async fn create(client: &Client, role: Role, life: Duration) -> Result<Self> {
        let all: Value = client.get(&format!("{CONFIG_MAPS}?labelSelector={}", escape(LABEL))).await?;
        for old in items(&all["items"]).iter().filter(|map| expiry(map).as_second() + KEPT_SECONDS < now()) {
            // Another may have been quicker.
            let _ =
                client.delete(&format!("{CONFIG_MAPS}/{}", escape(text(&old["metadata"]["name"]))), &json!({})).await;
        }
        let token = Self { id: random_hex(8)?, secret: random_hex(32)? };
        let map = json!({
            "metadata": {"name": token.name(), "labels": {LABEL: ""}},
            "data": {"sha256": sha256(&token.secret), "role": role, "expires": Timestamp::now().checked_add(life)?},
        });
        client.post::<Value>(CONFIG_MAPS, &map).await?;
        Ok(token)
    }

    fn name(&self) -> String {
        format!("plimsoll-token-{}", self.id)
    }

    /// What the cluster keeps of it.
    pub async fn look_up(&self, client: &Client) -> Result<Value> {
        Ok(client.get_opt(&format!("{CONFIG_MAPS}/{}", self.name())).await?.unwrap_or_default())
    }

    /// Whether it lets a node of this role in. Only who has the secret learns anything more than "no".
    pub fn admits(&self, stored: &Value, role: Role, now: Timestamp) -> Result<(), String> {
        if stored["data"]["sha256"] != sha256(&self.secret) {
            Err("the token is wrong, or was deleted: make another with `plimsoll token`".into())
        } else if expiry(stored) <= now {
            Err(format!("the token expired at {:.0}: make another with `plimsoll token`", expiry(stored)))
        } else if role == Role::ControlPlane && stored["data"]["role"] != json!(role) {
            Err("the token admits only workers: make another with `plimsoll token --control-plane`".into())
        } else {
            Ok(())
        }
    }
}

/// One whose time can't be read has expired.
fn expiry(stored: &Value) -> Timestamp {
    text(&stored["data"]["expires"]).parse().unwrap_or(Timestamp::UNIX_EPOCH)
}
