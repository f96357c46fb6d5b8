//! The cgroups above the pods': the limit on all pods together, and the CPU weight of the Burstable
//! ones.

use std::{sync::Arc, time::Duration};

use plimsoll_base::{Backoff, task::publish};
use plimsoll_node_host::{cgroups::CgroupLimits, machine};
use tokio::sync::watch;

use super::facts::unreserved;
use crate::{context::Context, spec::resources::shares};

/// Returns after the first try, with what is wrong, if anything. It goes on trying, and then
/// follows `burstable_cpu`.
pub async fn keep(
    context: Arc<Context>,
    mut burstable_cpu: watch::Receiver<i64>,
) -> watch::Receiver<Option<String>> {
    let Some(cgroups) = context.cgroups.clone() else {
        return watch::channel(None).1;
    };
    let (sender, mut problem) = watch::channel(Some(String::new()));
    let limits = limits(&context);
    tokio::spawn(async move {
        let mut pauses = Backoff::new(Duration::from_millis(200), Duration::from_secs(10));
        while let Err(error) = cgroups.create_qos_cgroups(&limits).await {
            tracing::warn!("can't set up the pods' cgroups: {error}");
            publish(
                &sender,
                Some(format!("can't set up the pods' cgroups: {error}")),
            );
            pauses.wait().await;
        }
        publish(&sender, None);
        while burstable_cpu.changed().await.is_ok() {
            let cpu = *burstable_cpu.borrow_and_update();
            if let Err(error) = cgroups.set_burstable_shares(shares(cpu)).await {
                tracing::warn!("can't set the Burstable pods' CPU weight: {error}");
                pauses.wait().await;
                burstable_cpu.mark_changed();
            }
        }
    });
    let _ = problem.changed().await;
    problem
}

fn limits(context: &Context) -> CgroupLimits {
    let (settings, mut all) = (&context.settings, context.facts.borrow().capacity.clone());
    *all.entry("pid") = machine::pid_limit().unwrap_or_default() as i64;
    let room = if settings.enforce_node_allocatable {
        unreserved(settings, &all)
    } else {
        all
    };
    CgroupLimits {
        cpu_shares: shares(room.cpu),
        cpu_quota_us: None,
        cpu_period_us: settings.cpu_cfs_quota_period.as_micros() as u64,
        memory_bytes: Some(room.memory).filter(|bytes| *bytes > 0),
        pids: Some(room.get("pid")).filter(|count| *count > 0),
    }
}
