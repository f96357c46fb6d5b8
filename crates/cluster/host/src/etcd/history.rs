//! Erasing old values from this node's database, on request.

use std::time::Duration;

use anyhow::{Context, Result};
use tokio::time::{sleep, timeout};

use super::Etcd;
use super::turn::Urgency;
use crate::layout::Layout;
use crate::util::random_hex;

/// For this member's turn.
const PATIENCE: Duration = Duration::from_secs(120);

/// Compacts all history, and defragments this node's member in its turn, so that its database holds
/// no value that has been replaced. It fails while any member is down, and can be repeated. The
/// write-ahead log keeps old values longer.
pub async fn erase(layout: &Layout) -> Result<()> {
    let (etcd, patient, holder) = (
        Etcd::local(layout).await?,
        Etcd::patient(layout).await?,
        random_hex(16)?,
    );
    // After a read, this member's revision covers every write that has been acknowledged.
    etcd.get("/plimsoll").await?;
    patient.compact(etcd.usage().await?.revision).await?;
    let wait = async {
        loop {
            match etcd.take_turn(&holder, Urgency::Routine).await? {
                Some(turn) => return anyhow::Ok(turn),
                None => sleep(Duration::from_secs(1)).await,
            }
        }
    };
    let turn = timeout(PATIENCE, wait)
        .await
        .context("cannot defragment etcd: a member is down, busy or full")??;
    let outcome = patient.defragment().await;
    etcd.end_turn(turn).await;
    outcome
}
