//! The kubeconfigs for a sandbox's user, who may not be able to read the cluster's own files.

use std::env;
use std::os::unix::fs::chown;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use plimsoll_host::config::{BALANCER_PORT, FolderLayout, LOOPBACK, url};
use plimsoll_host::embed;

use crate::spec::SandboxSpec;

/// Writes them from the files of the control-plane node in `source`.
pub fn write(spec: &SandboxSpec, source: &FolderLayout) -> Result<()> {
    let layout = &spec.config.layout;
    let name = format!("plimsoll-{}", spec.name);
    if spec.has_several_nodes() {
        // The switch has a balancer on this port, as every node does.
        let server = url(LOOPBACK, BALANCER_PORT);
        embed::write_anonymous(layout, source, &name, &server)?;
        let admin = embed::export_admin(source, &name, &server)?;
        layout.write(&layout.kubeconfig("admin"), &admin)?;
    }
    let path = layout.file("kubeconfig");
    layout.write(&path, &embed::export_admin(source, &name, &spec.api_url)?)?;
    let id = |variable| env::var(variable).ok()?.parse().ok();
    Ok(chown(&path, id("SUDO_UID"), id("SUDO_GID"))?)
}

/// Writes them again whenever the authority changes on one of the `sources`. Each stage of a
/// rotation works with the one before it, so the latest change is always safe to use.
pub async fn keep_current(spec: &SandboxSpec, sources: &[FolderLayout]) {
    let changed = |source: &FolderLayout| -> Option<SystemTime> {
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
            match write(spec, source) {
                Ok(()) => written = Some(time),
                Err(error) => tracing::warn!("{error:#}"),
            }
        }
    }
}
