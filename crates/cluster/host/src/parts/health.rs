//! Telling when a part that was just started answers.

use anyhow::Result;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, UnixStream};

use super::{Part, metrics, services};
use crate::cluster::{API_PORT, Cluster, LOOPBACK, url};
use crate::util::until;
use crate::{credentials, etcd};

const NODE_HEALTH: &str = "127.0.0.1:10248";

pub async fn answers(cluster: &Cluster, part: Part) -> Result<()> {
    let listens = |port: u16| {
        until(move || async move { TcpStream::connect((LOOPBACK, port)).await.is_ok() })
    };
    match part {
        // It listens without a quorum too, and an API server gives up on that.
        Part::Etcd if cluster.is_lasting() => until(|| is_ok(etcd::HEALTH, "/health")).await,
        Part::Etcd => listens(etcd::CLIENT_PORT).await,
        Part::Apiserver => {
            let client = credentials::client(&cluster.layout, "admin")
                .await?
                .at(&url(LOOPBACK, API_PORT))
                .await?;
            until(|| async { client.get_text("/readyz").await.is_ok() }).await;
        }
        Part::Containerd => {
            until(|| async {
                UnixStream::connect(cluster.containerd_socket())
                    .await
                    .is_ok()
            })
            .await
        }
        Part::Node => until(|| is_ok(NODE_HEALTH, "/healthz")).await,
        Part::Proxy => until(|| is_ok(services::PROXY_HEALTH, "/livez")).await,
        Part::Dns => until(|| is_ok(services::DNS_HEALTH, "/ready")).await,
        Part::Metrics => listens(metrics::ADDRESS.1).await,
        // A flag may have moved their ports.
        Part::Controllers | Part::Scheduler => {}
    }
    Ok(())
}

async fn is_ok(address: &str, path: &str) -> bool {
    let status = async {
        let mut stream = TcpStream::connect(address).await?;
        stream
            .write_all(
                format!("GET {path} HTTP/1.1\r\nHost: {address}\r\nConnection: close\r\n\r\n")
                    .as_bytes(),
            )
            .await?;
        let mut status = [0; 12];
        stream.read_exact(&mut status).await.map(|_| status)
    };
    status.await.is_ok_and(|status| status.ends_with(b" 200"))
}
