//! What `plimsoll status` says about the size of this node's etcd member.

use anyhow::Result;
use indicatif::BinaryBytes;
use serde::Serialize;

use super::plan::{NEARLY_FULL, reaches};
use crate::etcd::{DatabaseUsage, Etcd, QuotaReserve};

pub const ADVICE: &str = "Delete objects that you don't need, or raise the quota with \
                           --quota-backend-bytes in PLIMSOLL_ETCD_ARGS.";

/// The `database` object of `plimsoll status -o json`.
#[derive(Debug, Serialize)]
pub struct DatabaseStatus {
    #[serde(flatten)]
    pub usage: DatabaseUsage,
    pub quota: Option<u64>,
    /// How many bytes beyond its quota it may use for now.
    pub reserve: Option<u64>,
}

impl DatabaseStatus {
    pub async fn read(etcd: &Etcd, reserve: Option<QuotaReserve>) -> Result<Self> {
        let quota = match reserve {
            Some(reserve) => Some(reserve.quota),
            None => etcd.quota().await?,
        };
        let reserve = reserve.map(|reserve| reserve.ceiling.saturating_sub(reserve.quota));
        Ok(Self {
            usage: etcd.usage().await?,
            quota,
            reserve,
        })
    }

    pub fn summary(&self) -> String {
        let size = BinaryBytes(self.usage.size);
        let in_use = BinaryBytes(self.usage.in_use);
        let quota = self
            .quota
            .map(|quota| format!(" of its quota of {}", BinaryBytes(quota)))
            .unwrap_or_default();
        format!("etcd's database takes {size}{quota}, and {in_use} of that is in use.")
    }

    /// What the operator needs to know or do, if anything.
    pub fn warning(&self) -> Option<String> {
        let is_nearly_full = self
            .quota
            .is_some_and(|quota| reaches(self.usage.size, NEARLY_FULL, quota));
        Some(match self.reserve.map(BinaryBytes) {
            _ if self.usage.corrupt => "etcd has raised its CORRUPT alarm: its members' data \
                                        differ. Restore a snapshot."
                .into(),
            Some(_) if self.usage.no_space => format!(
                "etcd is full of live objects, and takes only deletes of those that have no \
                 finalizer or grace period. {ADVICE} Restarting the service gives it a new \
                 reserve for other writes."
            ),
            Some(reserve) => {
                format!(
                    "Live objects fill etcd's quota, so it runs on a reserve of {reserve} beyond \
                     that. {ADVICE}"
                )
            }
            None if self.usage.no_space => "etcd has reached its quota, and refuses writes (alarm \
                                            NOSPACE) until its history has been removed."
                .into(),
            None if is_nearly_full => format!(
                "etcd is near its quota, at which it refuses writes. Its history is removed \
                 within a few minutes, and what stays is live objects. {ADVICE}"
            ),
            None => return None,
        })
    }
}
