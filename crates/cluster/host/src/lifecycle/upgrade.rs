//! Moving a running node to another version of Kubernetes.
//!
//! Only Kubernetes' own programs restart, so pods, DNS and etcd aren't disturbed. The version is
//! recorded once they all answer. If one doesn't, or the host is killed, the node goes back to the
//! programs that it had.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use plimsoll_model::Version;
use tokio::task::spawn_blocking;

use crate::config::tools::KUBERNETES_PROGRAMS;
use crate::config::{API_PORT, HostConfig, Part, Program, Tools, url};
use crate::etcd::{Etcd, LockUrgency};
use crate::host::Host;
use crate::membership;
use crate::parts::{PartCommand, PartState, STOP_GRACE, link_kubernetes};
use crate::pki::kubeconfig;
use crate::util::retry_for;
use crate::versions::{local, nodes, report, skew};

/// How long to wait for another node's maintenance, and to retry the report.
const RETRY_LIMIT: Duration = Duration::from_secs(30);
const PROBE_TIMEOUT: Duration = Duration::from_secs(5);

/// `limit` is how long each part may take to answer.
pub async fn run(host: &Host, to: Version, limit: Duration) -> Result<()> {
    let HostConfig { layout, node, .. } = &host.config;
    let _no_other_restart = host.restart_lock.lock().await;
    let from = (host.state().kubernetes).context("this node has no recorded version")?;
    let tools = find_programs(&host.config, to).await?;
    let mut others = nodes::list(layout).await?;
    others.retain(|other| other.name != node.name);
    skew::check_upgrade(node.role, from, to, &others)?;

    if host.config.is_control_plane() {
        // The lock lets one node at a time find that all others serve. So it may expire later.
        let etcd = Etcd::local(layout).await?;
        let holder = format!("{} upgrade", node.name);
        let lock = || async {
            let lock = etcd.try_lock(&holder, LockUrgency::Routine).await?;
            let lock =
                lock.context("an etcd member is down or busy, or another node is being upgraded")?;
            if let Err(error) = ensure_other_servers_are_ready(host).await {
                etcd.unlock(lock).await;
                return Err(error);
            }
            Ok(lock)
        };
        let lock = retry_for(RETRY_LIMIT, lock).await?;
        let outcome = switch(host, &tools, from, to, limit).await;
        etcd.unlock(lock).await;
        outcome?;
    } else {
        switch(host, &tools, from, to, limit).await?;
    }

    // The next node's checks need the report. If it fails here, a duty sends it later.
    report::read_programs(host).await?;
    let client = kubeconfig::client(layout, "node").await?;
    let reported = retry_for(RETRY_LIMIT, || report::publish(host, &client)).await;
    reported.with_context(|| format!("this node runs {to}, but hasn't reported that yet"))
}

async fn ensure_other_servers_are_ready(host: &Host) -> Result<()> {
    let admin =
        kubeconfig::client_with_timeout(&host.config.layout, "admin", PROBE_TIMEOUT).await?;
    for server in membership::other_servers(&host.config, &host.state().servers) {
        let ready = admin
            .at(&url(server, API_PORT))
            .await?
            .get_text("/readyz")
            .await;
        ready.with_context(|| format!("the API server at {server} isn't ready"))?;
    }
    Ok(())
}

async fn find_programs(config: &HostConfig, version: Version) -> Result<Tools> {
    let (role, upstream) = (config.node.role, config.upstream.clone());
    let find = move || {
        let tools = Tools::for_node(role, &upstream, &[], Some(version))?;
        local::kubernetes(&tools, role, Some(version), None).map(|_| tools)
    };
    spawn_blocking(find).await?
}

async fn switch(
    host: &Host,
    tools: &Tools,
    from: Version,
    to: Version,
    limit: Duration,
) -> Result<()> {
    let layout = &host.config.layout;
    let former = Tools::linked_kubernetes(layout);
    let mut restarted = Vec::new();
    let attempt = async {
        link_kubernetes(layout, tools)?;
        let reason = format!("Kubernetes was upgraded from {from} to {to}");
        for part in running_kubernetes_parts(host) {
            restarted.push(part);
            restart(host, part, &reason, limit).await?;
        }
        host.update_state(|state| state.kubernetes = Some(to))
    };
    let Err(error) = attempt.await else {
        return Ok(());
    };
    let _ = host.update_state(|state| state.kubernetes = Some(from));
    link_kubernetes(layout, &former)?;
    let reason = format!("the upgrade to {to} failed");
    for part in restarted {
        // Unlike `restart`, this leaves a part that exits to the supervisor, which keeps trying.
        host.supervisor.stop(part, STOP_GRACE).await?;
        let command = PartCommand::new(&host.config, part, Program::Upstream).await?;
        host.start_again(part, command).await?;
        host.supervisor.restart_log.record(part, &reason);
    }
    Err(anyhow!(
        "{error:#}\nThis node went back to Kubernetes {from}"
    ))
}

/// The API server comes first.
fn running_kubernetes_parts(host: &Host) -> Vec<Part> {
    let mut parts = host.supervisor.status();
    parts.retain(|part, status| {
        status.state != PartState::Stopped
            && status.program == Program::Upstream
            && KUBERNETES_PROGRAMS.contains(&part.upstream_name())
    });
    parts.into_keys().collect()
}

async fn restart(host: &Host, part: Part, reason: &str, limit: Duration) -> Result<()> {
    let command = PartCommand::new(&host.config, part, Program::Upstream).await?;
    host.supervisor.stop(part, STOP_GRACE).await?;
    let started = host.start_again(part, command).await?;
    host.supervisor.restart_log.record(part, reason);
    host.wait_for(part, started, limit).await
}
