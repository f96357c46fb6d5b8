//! Forwarding TCP from the host's loopback into the sandbox.
//!
//! A socket stays in the network namespace where it was made, so the supervisor can accept on a
//! listener that it was handed, and connect inside.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::num::NonZeroU16;
use std::os::fd::OwnedFd;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use tokio::net::{TcpListener, TcpStream};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Mapping {
    pub host_port: u16,
    pub port: u16,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Published {
    pub address: SocketAddr,
    pub port: u16,
}

impl FromStr for Mapping {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (host_port, port) = text.split_once(':').unwrap_or((text, text));
        match (host_port.parse(), port.parse::<NonZeroU16>()) {
            (Ok(host_port), Ok(port)) => Ok(Self {
                host_port,
                port: port.get(),
            }),
            _ => Err("expected PORT or HOST_PORT:PORT, with PORT from 1 to 65535"),
        }
    }
}

impl Mapping {
    pub fn listen(&self) -> Result<std::net::TcpListener> {
        std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, self.host_port))
            .with_context(|| format!("cannot listen on 127.0.0.1:{}", self.host_port))
    }
}

impl fmt::Display for Published {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} -> node port {}", self.address, self.port)
    }
}

/// Serves `listener` in the background, for as long as the sandbox lasts.
pub fn forward(listener: OwnedFd, node: IpAddr, port: u16) -> Result<Published> {
    let listener = std::net::TcpListener::from(listener);
    listener.set_nonblocking(true)?;
    let published = Published {
        address: listener.local_addr()?,
        port,
    };
    let (listener, target) = (
        TcpListener::from_std(listener)?,
        SocketAddr::new(node, port),
    );
    tokio::spawn(async move {
        loop {
            match listener.accept().await {
                Ok((client, _)) => drop(tokio::spawn(relay(client, target))),
                // Out of descriptors, most likely: give connections time to end.
                Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
            }
        }
    });
    Ok(published)
}

async fn relay(client: TcpStream, target: SocketAddr) -> std::io::Result<()> {
    plimsoll_host::relay::splice(
        client,
        TcpStream::connect(target).await?,
        &Default::default(),
    )
    .await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mappings() {
        assert_eq!(
            "80".parse(),
            Ok(Mapping {
                host_port: 80,
                port: 80
            })
        );
        assert_eq!(
            "0:30080".parse(),
            Ok(Mapping {
                host_port: 0,
                port: 30080
            })
        );
        for bad in ["", "0", "80:0", "65536", "a:80", "1:2:3"] {
            assert!(bad.parse::<Mapping>().is_err(), "{bad}");
        }
    }
}
