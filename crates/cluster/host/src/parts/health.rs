//! Waiting until a part that was just started answers.

use std::net::SocketAddr;

use anyhow::Result;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, UnixStream};

use crate::config::{
    API_PORT, DNS_HEALTH_PORT, ETCD_CLIENT_PORT, ETCD_HEALTH_PORT, HostConfig, LOOPBACK,
    METRICS_PORT, NODE_HEALTH_PORT, PROXY_HEALTH_PORT, Part, url,
};
use crate::pki::kubeconfig;
use crate::util::wait_until;

/// Waits without a time limit. It fails only if the administrator's kubeconfig can't be loaded.
pub async fn wait_until_healthy(config: &HostConfig, part: Part) -> Result<()> {
    match part {
        // etcd listens even without a quorum, and an API server that finds it in that state exits.
        Part::Etcd if config.is_lasting() => {
            wait_until(|| returns_ok(ETCD_HEALTH_PORT, "/health")).await
        }
        Part::Etcd => wait_until(|| is_listening(ETCD_CLIENT_PORT)).await,
        Part::Apiserver => {
            let admin = kubeconfig::admin_client(&config.layout).await?;
            let local = admin.at(&url(LOOPBACK, API_PORT)).await?;
            wait_until(|| async { local.get_text("/readyz").await.is_ok() }).await;
        }
        Part::Containerd => {
            let socket = config.containerd_socket();
            wait_until(|| async { UnixStream::connect(&socket).await.is_ok() }).await;
        }
        Part::Node => wait_until(|| returns_ok(NODE_HEALTH_PORT, "/healthz")).await,
        Part::Proxy => wait_until(|| returns_ok(PROXY_HEALTH_PORT, "/livez")).await,
        Part::Dns => wait_until(|| returns_ok(DNS_HEALTH_PORT, "/ready")).await,
        Part::Metrics => wait_until(|| is_listening(METRICS_PORT)).await,
        // We can't ask these two, because the user's flags may have moved their ports.
        Part::Controllers | Part::Scheduler => {}
    }
    Ok(())
}

async fn is_listening(port: u16) -> bool {
    TcpStream::connect((LOOPBACK, port)).await.is_ok()
}

/// Whether a plain HTTP GET on the loopback gets the status 200.
async fn returns_ok(port: u16, path: &str) -> bool {
    let address = SocketAddr::new(LOOPBACK, port);
    let request = format!("GET {path} HTTP/1.1\r\nHost: {address}\r\nConnection: close\r\n\r\n");
    let exchange = async {
        let mut stream = TcpStream::connect(address).await?;
        stream.write_all(request.as_bytes()).await?;
        let mut status = [0; "HTTP/1.1 200".len()];
        stream.read_exact(&mut status).await.map(|_| status)
    };
    exchange.await.is_ok_and(|status| status.ends_with(b" 200"))
}
