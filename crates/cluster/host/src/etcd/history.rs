//! Erasing old values from this node's database.

use std::time::Duration;

use anyhow::{Context, Result};
use tokio::time::{sleep, timeout};

use super::{Etcd, LockUrgency};
use crate::config::FolderLayout;
use crate::util::random_hex;

const LOCK_TIMEOUT: Duration = Duration::from_secs(120);

/// Compacts all history and defragments this node's member, so that its database holds no value
/// that has been replaced.
///
/// It fails while any member is down, and is safe to repeat. The write-ahead log keeps old values
/// for longer: see [`Etcd::purge_wal`].
pub async fn erase(layout: &FolderLayout) -> Result<()> {
    let etcd = Etcd::local(layout).await?;
    let maintenance = Etcd::for_maintenance(layout).await?;
    let holder = random_hex(16)?;
    // After this, the member's revision covers every write that has been acknowledged.
    etcd.ensure_quorum().await?;
    maintenance.compact(etcd.usage().await?.revision).await?;

    let wait_for_lock = async {
        loop {
            match etcd.try_lock(&holder, LockUrgency::Routine).await? {
                Some(lock) => return anyhow::Ok(lock),
                None => sleep(Duration::from_secs(1)).await,
            }
        }
    };
    let lock = timeout(LOCK_TIMEOUT, wait_for_lock)
        .await
        .context("cannot defragment etcd: a member is down, busy or full")??;
    let outcome = maintenance.defragment().await;
    etcd.unlock(lock).await;
    outcome
}
