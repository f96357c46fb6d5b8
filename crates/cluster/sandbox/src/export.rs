//! The kubeconfigs for a sandbox's user, who may not be able to read the cluster's own files.

use std::env;
use std::os::unix::fs::chown;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use serde_json::json;

use super::plan::Plan;
use plimsoll_host::cluster::{BALANCER_PORT, LOOPBACK, url};
use plimsoll_host::credentials::{self, ANONYMOUS, export_admin};
use plimsoll_host::layout::{Layout, read};

/// Writes them from the files of a control-plane node.
pub fn write(plan: &Plan, source: &Layout) -> Result<()> {
    let (layout, name) = (&plan.cluster.layout, format!("plimsoll-{}", plan.name));
    if plan.nodes > 1 {
        // Every node has a balancer there, and so have we.
        let server = url(LOOPBACK, BALANCER_PORT);
        let trust = credentials::trusting(&server, &read(&source.pki("ca.crt"))?);
        layout.write(
            &layout.kubeconfig(ANONYMOUS),
            &credentials::kubeconfig(&name, trust, json!({})),
        )?;
        layout.write(
            &layout.kubeconfig("admin"),
            &export_admin(source, &name, &server)?,
        )?;
    }
    let path = layout.file("kubeconfig");
    layout.write(&path, &export_admin(source, &name, &plan.api_url)?)?;
    let id = |variable| env::var(variable).ok()?.parse().ok();
    Ok(chown(&path, id("SUDO_UID"), id("SUDO_GID"))?)
}

/// Writes them again whenever the authority changes on one of these nodes. Each stage of a rotation
/// works with the one before it, so the latest change is always right.
pub async fn keep(plan: &Plan, sources: &[Layout]) {
    let changed = |source: &Layout| -> Option<SystemTime> {
        let time = |name| {
            std::fs::metadata(source.pki(name))
                .and_then(|file| file.modified())
                .ok()
        };
        Some(time("ca.crt")?.max(time("ca.key")?))
    };
    let latest = || {
        sources
            .iter()
            .filter_map(|source| Some((changed(source)?, source)))
            .max_by_key(|(time, _)| *time)
    };
    let mut written = latest().map(|(time, _)| time);
    loop {
        tokio::time::sleep(Duration::from_millis(500)).await;
        if let Some((time, source)) = latest().filter(|(time, _)| Some(*time) > written) {
            match write(plan, source) {
                Ok(()) => written = Some(time),
                Err(error) => tracing::warn!("{error:#}"),
            }
        }
    }
}
