//! The list of a host's duties: the work that goes on beside the parts for as long as they run.

use std::fs::File;
use std::time::Duration;

use anyhow::Result;
use futures::FutureExt;
use futures::future::{join_all, try_join_all};
use plimsoll_api::Client;
use tokio::time::sleep;

use super::follow;
use crate::config::HostConfig;
use crate::host::Host;
use crate::join::{self, approver};
use crate::objects::system_namespace;
use crate::parts::apiserver;
use crate::pki::{certificates, kubeconfig, renewal, tokens};
use crate::util::{exists, retry_forever, wait_until};
use crate::{keys, membership, network, quota, versions};

const MAX_LOG_BYTES: u64 = 16 << 20;
const FILE_CHECK_PERIOD: Duration = Duration::from_secs(10);

/// Runs all the duties that this node has. It returns only if one of them can't begin.
pub async fn run_duties(host: &Host) -> Result<()> {
    let config = &host.config;
    tokio::spawn(plimsoll_base::memory::give_back());
    let mut duties = vec![
        renew_certificates(host).map(Ok).boxed_local(),
        follow::run(host).map(Ok).boxed_local(),
        rotate_logs(config).map(Ok).boxed_local(),
    ];
    if config.is_control_plane() {
        duties.push(quota::reconciler::run(host).boxed_local());
        duties.push(refresh_apiserver_files(config).map(Ok).boxed_local());
    }
    if config.is_lasting() {
        host.start_balancer()?;
        duties.push(keep_routes(config).map(Ok).boxed_local());
        duties.push(versions::report::run(host).map(Ok).boxed_local());
    }
    if config.is_lasting() && config.is_control_plane() {
        let admin = kubeconfig::admin_client(&config.layout).await?;
        join::server::start(config, &admin)?;
        duties.push(manage_cluster(host, admin).boxed_local());
    }
    try_join_all(duties).await.map(drop)
}

async fn renew_certificates(host: &Host) {
    let keep_renewed = |spec| renewal::keep_renewed(&host.config, spec, &host.renewal_lock);
    join_all(
        certificates::for_node(&host.config)
            .into_iter()
            .map(keep_renewed),
    )
    .await;
}

/// It uses kube-proxy's token, because a node's own identity may not list other Nodes.
async fn keep_routes(config: &HostConfig) {
    let layout = &config.layout;
    wait_until(|| async { exists(&layout.pki(&tokens::PROXY.file())) }).await;
    let connect = || kubeconfig::client(layout, tokens::PROXY.identity);
    let client = retry_forever("load kube-proxy's token", connect).await;
    network::follow_routes(config, &client).await;
}

/// The duties of a lasting control-plane node. They need no leader, because each write is either
/// the same from every node or fails with a conflict.
async fn manage_cluster(host: &Host, admin: Client) -> Result<()> {
    let config = &host.config;
    tokio::try_join!(
        approver::run(&config.layout, &admin).map(Ok),
        membership::monitor(config, &admin),
        system_namespace::keep_labels(config, &admin),
        keys::reconciler::run(host).map(Ok),
    )?;
    Ok(())
}

async fn refresh_apiserver_files(config: &HostConfig) {
    loop {
        sleep(FILE_CHECK_PERIOD).await;
        if let Err(error) = apiserver::refresh(config) {
            tracing::warn!("the API server keeps its last settings: {error:#}");
        }
    }
}

/// Logs are copied and truncated, not renamed, because the parts keep them open.
async fn rotate_logs(config: &HostConfig) {
    loop {
        sleep(FILE_CHECK_PERIOD).await;
        for part in config.parts() {
            let log = config.layout.log(part);
            if log.metadata().is_ok_and(|file| file.len() > MAX_LOG_BYTES) {
                // If the disk has no space for the copy, truncating matters all the more.
                let _ = tokio::fs::copy(&log, log.with_added_extension("1")).await;
                let _ = File::create(&log);
            }
        }
    }
}
