//! The size of a member's database, its alarms, and the calls that shrink it.

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Etcd;
use crate::api::{items, text};

/// The gateway's HTTP status for gRPC's `ResourceExhausted`.
const RESOURCE_EXHAUSTED: u16 = 429;
/// The gateway's HTTP status for gRPC's `OutOfRange`.
const OUT_OF_RANGE: u16 = 400;

/// The state of one member's database. Sizes are in bytes.
#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct DatabaseUsage {
    /// The size of the file, which is what the quota limits. Only defragmenting makes it smaller.
    pub size: u64,
    /// The bytes of that file that hold keys, with their history.
    pub in_use: u64,
    /// Some member has raised the `NOSPACE` alarm, so all members accept only reads and deletes.
    pub no_space: bool,
    /// Some member has raised the `CORRUPT` alarm, which we never disarm.
    pub corrupt: bool,
    #[serde(skip)]
    pub revision: u64,
    #[serde(skip)]
    pub is_learner: bool,
    #[serde(skip)]
    pub member_id: String,
}

/// Extra space that etcd gets when live objects fill its quota. Without free space an API server
/// can't start, and no object with a finalizer or a grace period can be deleted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct QuotaReserve {
    /// The quota that the user set, or etcd's default.
    pub quota: u64,
    /// The size at which the reserve ends. It is never raised, so a runaway writer can't make the
    /// database grow without bound.
    pub ceiling: u64,
}

/// The kinds of alarm that a member can raise.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
enum Alarm {
    NoSpace,
    Corrupt,
}

impl Alarm {
    /// The alarms in a member's status, which lists them in protobuf's text format, such as
    /// `memberID:1 alarm:NOSPACE`. Unlike the call for alarms, the status needs no quorum.
    fn in_status(status: &Value) -> Vec<Self> {
        let parse = |entry: &Value| {
            let (_, rest) = text(entry).split_once("alarm:")?;
            let name = rest.split_whitespace().next()?;
            Self::deserialize(json!(name)).ok()
        };
        items(&status["errors"]).iter().filter_map(parse).collect()
    }
}

impl Etcd {
    pub async fn usage(&self) -> Result<DatabaseUsage> {
        let status = self.status().await?;
        let alarms = Alarm::in_status(&status);
        Ok(DatabaseUsage {
            size: number(&status["dbSize"]),
            in_use: number(&status["dbSizeInUse"]),
            no_space: alarms.contains(&Alarm::NoSpace),
            corrupt: alarms.contains(&Alarm::Corrupt),
            revision: number(&status["header"]["revision"]),
            is_learner: status["isLearner"] == true,
            member_id: text(&status["header"]["member_id"]).into(),
        })
    }

    /// The quota that this member runs with, however it was set. It is `None` if it was switched
    /// off.
    pub async fn quota(&self) -> Result<Option<u64>> {
        let metrics = self.client.get_text("/metrics").await?;
        let value = metrics
            .lines()
            .find_map(|line| line.strip_prefix("etcd_server_quota_backend_bytes "));
        let bytes: f64 = value
            .context("etcd's metrics don't give its quota")?
            .parse()?;
        Ok((bytes > 0.0).then_some(bytes as u64))
    }

    /// Makes all members drop the history before `revision`, and waits until this member has.
    pub async fn compact(&self, revision: u64) -> Result<()> {
        let request = json!({"revision": revision.to_string(), "physical": true});
        match self.call("kv/compaction", request).await {
            // etcd sends this refusal only after the earlier compaction has finished.
            Err(error) if self.is_already_compacted(&error, revision).await => Ok(()),
            outcome => outcome.map(drop).context("cannot compact etcd"),
        }
    }

    /// Whether a compaction was refused because an earlier one covers `revision`. etcd gives the
    /// same code for a revision that it has yet to reach.
    async fn is_already_compacted(&self, error: &anyhow::Error, revision: u64) -> bool {
        status_code(error) == Some(OUT_OF_RANGE)
            && self
                .usage()
                .await
                .is_ok_and(|usage| !usage.is_learner && usage.revision >= revision)
    }

    /// Whether a write was refused because etcd is full. etcd gives the same code when it is
    /// overloaded, but only a full one raises the alarm, and does so before it answers.
    pub(super) async fn is_out_of_space(&self, error: &anyhow::Error) -> bool {
        status_code(error) == Some(RESOURCE_EXHAUSTED)
            && self.usage().await.is_ok_and(|usage| usage.no_space)
    }

    /// Rewrites this member's file without its free pages. The member answers no read meanwhile.
    pub async fn defragment(&self) -> Result<()> {
        self.call("maintenance/defragment", json!({}))
            .await
            .map(drop)
            .context("cannot defragment etcd")
    }

    /// The IDs of the members that have raised `NOSPACE`. After a restore, these may be former
    /// members.
    pub async fn members_out_of_space(&self) -> Result<Vec<String>> {
        let listed = self
            .call("maintenance/alarm", json!({"action": "GET"}))
            .await?;
        let alarms = items(&listed["alarms"])
            .iter()
            .filter(|alarm| alarm["alarm"] == json!(Alarm::NoSpace));
        Ok(alarms
            .map(|alarm| number(&alarm["memberID"]).to_string())
            .collect())
    }

    /// Clears one member's `NOSPACE` alarm.
    pub async fn disarm(&self, member_id: &str) -> Result<()> {
        let alarm = Alarm::NoSpace;
        let request = json!({"action": "DEACTIVATE", "memberID": member_id, "alarm": alarm});
        self.call("maintenance/alarm", request)
            .await
            .map(drop)
            .context("cannot disarm etcd's alarm")
    }
}

/// The gateway writes 64-bit numbers as strings, and leaves out a zero.
fn number(value: &Value) -> u64 {
    text(value).parse().unwrap_or_default()
}

fn status_code(error: &anyhow::Error) -> Option<u16> {
    error.downcast_ref::<plimsoll_api::Error>()?.code()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_alarms_count_among_the_errors_in_a_status() {
        let alarms = |errors: &[&str]| Alarm::in_status(&json!({"errors": errors}));
        assert_eq!(alarms(&["memberID:7 alarm:NOSPACE "]), [Alarm::NoSpace]);
        assert_eq!(
            alarms(&["etcdserver: no leader", "alarm:CORRUPT"]),
            [Alarm::Corrupt]
        );
        assert_eq!(alarms(&["no NOSPACE here", "memberID:7 alarm:NONE"]), []);
        assert_eq!(Alarm::in_status(&json!({})), []);
    }
}
