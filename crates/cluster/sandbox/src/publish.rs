//! Forwarding TCP from the machine's loopback into the sandbox.
//!
//! A socket stays in the network namespace where it was created. So the supervisor can accept on a
//! listener that was opened outside, and connect inside.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::num::NonZeroU16;
use std::os::fd::OwnedFd;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Result};
use plimsoll_host::util::relay::splice;
use serde::{Deserialize, Serialize};
use tokio::net::{TcpListener, TcpStream};

/// The value of `--publish`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct PortMapping {
    pub host_port: u16,
    pub port: u16,
}

/// A port that is being forwarded.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PublishedPort {
    pub address: SocketAddr,
    pub port: u16,
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("expected PORT or HOST_PORT:PORT, with PORT from 1 to 65535")]
pub struct InvalidPortMapping;

impl FromStr for PortMapping {
    type Err = InvalidPortMapping;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (host_port, port) = text.split_once(':').unwrap_or((text, text));
        match (host_port.parse(), port.parse::<NonZeroU16>()) {
            (Ok(host_port), Ok(port)) => Ok(Self {
                host_port,
                port: port.get(),
            }),
            _ => Err(InvalidPortMapping),
        }
    }
}

impl PortMapping {
    pub fn listen(&self) -> Result<std::net::TcpListener> {
        std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, self.host_port))
            .with_context(|| format!("cannot listen on 127.0.0.1:{}", self.host_port))
    }
}

impl fmt::Display for PublishedPort {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} -> node port {}", self.address, self.port)
    }
}

/// Serves `listener` in the background, for as long as the sandbox lasts.
pub fn forward(listener: OwnedFd, node: IpAddr, port: u16) -> Result<PublishedPort> {
    let listener = std::net::TcpListener::from(listener);
    listener.set_nonblocking(true)?;
    let published = PublishedPort {
        address: listener.local_addr()?,
        port,
    };
    let listener = TcpListener::from_std(listener)?;
    let target = SocketAddr::new(node, port);
    tokio::spawn(async move {
        loop {
            match listener.accept().await {
                Ok((client, _)) => drop(tokio::spawn(relay(client, target))),
                // We are most likely out of descriptors, so connections get time to end.
                Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
            }
        }
    });
    Ok(published)
}

async fn relay(client: TcpStream, target: SocketAddr) -> std::io::Result<()> {
    let server = TcpStream::connect(target).await?;
    splice(client, server, &Default::default()).await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mappings() {
        assert_eq!(
            "80".parse(),
            Ok(PortMapping {
                host_port: 80,
                port: 80
            })
        );
        assert_eq!(
            "0:30080".parse(),
            Ok(PortMapping {
                host_port: 0,
                port: 30080
            })
        );
        for bad in ["", "0", "80:0", "65536", "a:80", "1:2:3"] {
            assert!(bad.parse::<PortMapping>().is_err(), "{bad}");
        }
    }
}
