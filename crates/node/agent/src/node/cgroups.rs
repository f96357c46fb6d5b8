//! Keeps the cgroups above the pods': the limit on all pods together, and the CPU weight of the
//! Burstable ones.

use std::time::Duration;

use plimsoll_base::{Backoff, task::publish};
use plimsoll_model::Resources;
use plimsoll_node_config::NodeSettings;
use plimsoll_node_host::{
    cgroups::{CgroupLimits, CgroupManager},
    machine,
};
use tokio::sync::watch;

use super::local::without_reservations;
use crate::spec::resources::shares;

/// Creates the cgroups, and then keeps the Burstable pods' weight in line with `burstable_cpu`.
///
/// It returns after the first try, and goes on trying in the background. The result follows what is
/// wrong with the cgroups, if anything.
pub async fn start_qos_cgroups(
    cgroups: Option<CgroupManager>,
    settings: &NodeSettings,
    capacity: Resources,
    mut burstable_cpu: watch::Receiver<i64>,
) -> watch::Receiver<Option<String>> {
    let Some(cgroups) = cgroups else {
        return watch::channel(None).1;
    };
    let (sender, mut problem) = watch::channel(Some(String::new()));
    let limits = limits_of_all_pods(settings, capacity);
    tokio::spawn(async move {
        let mut back_off = Backoff::new(Duration::from_millis(200), Duration::from_secs(10));
        while let Err(error) = cgroups.create_qos_cgroups(&limits).await {
            let message = format!("can't set up the pods' cgroups: {error}");
            tracing::warn!("{message}");
            publish(&sender, Some(message));
            back_off.wait().await;
        }
        publish(&sender, None);
        while burstable_cpu.changed().await.is_ok() {
            let cpu = *burstable_cpu.borrow_and_update();
            if let Err(error) = cgroups.set_burstable_shares(shares(cpu)).await {
                tracing::warn!("can't set the Burstable pods' CPU weight: {error}");
                back_off.wait().await;
                burstable_cpu.mark_changed();
            }
        }
    });
    let _ = problem.changed().await;
    problem
}

fn limits_of_all_pods(settings: &NodeSettings, mut capacity: Resources) -> CgroupLimits {
    *capacity.entry("pid") = machine::pid_limit().unwrap_or_default() as i64;
    let allowed = if settings.enforce_node_allocatable {
        without_reservations(settings, &capacity)
    } else {
        capacity
    };
    CgroupLimits {
        cpu_shares: shares(allowed.cpu),
        cpu_quota_us: None,
        cpu_period_us: settings.cpu_cfs_quota_period.as_micros() as u64,
        memory_bytes: Some(allowed.memory).filter(|bytes| *bytes > 0),
        pids: Some(allowed.get("pid")).filter(|count| *count > 0),
    }
}
