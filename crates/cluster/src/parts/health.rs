//! Telling when a part that was just started answers.

use std::time::Duration;

use anyhow::Result;
use plimsoll_api::{Client, Options};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, UnixStream};

use super::{CONTAINERD_SOCKET, Part, control_plane, metrics, services};
use crate::cluster::Cluster;

/// Upstream's programs announce nothing when they come up, so we ask, often enough to lose no time.
const INTERVAL: Duration = Duration::from_millis(25);
const NODE_HEALTH: &str = "127.0.0.1:10248";

pub async fn answers(cluster: &Cluster, part: Part) -> Result<()> {
    match part {
        Part::Etcd => until(|| async { TcpStream::connect(control_plane::ETCD_ADDRESS).await.is_ok() }).await,
        Part::Apiserver => {
            let client = admin(cluster).await?;
            until(|| async { client.get_text("/readyz").await.is_ok() }).await;
        }
        Part::Containerd => until(|| async { UnixStream::connect(CONTAINERD_SOCKET).await.is_ok() }).await,
        Part::Node => until(|| is_ok(NODE_HEALTH, "/healthz")).await,
        Part::Proxy => until(|| is_ok(services::PROXY_HEALTH, "/livez")).await,
        Part::Dns => until(|| is_ok(services::DNS_HEALTH, "/ready")).await,
        Part::Metrics => until(|| async { TcpStream::connect(metrics::ADDRESS).await.is_ok() }).await,
        // They serve nothing here.
        Part::Controllers | Part::Scheduler => {}
    }
    Ok(())
}

pub async fn admin(cluster: &Cluster) -> Result<Client> {
    Ok(Client::connect(Some(cluster.layout.kubeconfig("admin").as_ref()), Options::default()).await?)
}

pub async fn until<F: Future<Output = bool>>(check: impl Fn() -> F) {
    while !check().await {
        tokio::time::sleep(INTERVAL).await;
    }
}

async fn is_ok(address: &str, path: &str) -> bool {
    let status = async {
        let mut stream = TcpStream::connect(address).await?;
        stream
            .write_all(format!("GET {path} HTTP/1.1\r\nHost: {address}\r\nConnection: close\r\n\r\n").as_bytes())
            .await?;
        let mut status = [0; 12];
        stream.read_exact(&mut status).await.map(|_| status)
    };
    status.await.is_ok_and(|status| status.ends_with(b" 200"))
}
