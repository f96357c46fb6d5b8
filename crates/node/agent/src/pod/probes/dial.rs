//! Reaching a container over the network.

use std::time::Duration;

use k8s_openapi::{api::core::v1::Container, apimachinery::pkg::util::intstr::IntOrString};
use plimsoll_base::Backoff;
use plimsoll_model::items;
use tokio::net::TcpStream;

use super::{error::ProbeError, lookup};

/// Resolves a port's number or name against the container's ports.
pub fn port(wanted: &IntOrString, container: &Container) -> Result<u16, ProbeError> {
    let number = match wanted {
        IntOrString::Int(number) => *number,
        IntOrString::String(name) => {
            let named = items(&container.ports)
                .iter()
                .find(|port| port.name.as_ref() == Some(name));
            let number = named.map(|port| port.container_port).or(name.parse().ok());
            number.ok_or_else(|| ProbeError::UnknownPortName(name.clone()))?
        }
    };
    let valid = u16::try_from(number).ok().filter(|number| *number > 0);
    valid.ok_or(ProbeError::InvalidPort(number))
}

/// Returns the host that a probe or hook names, or else the pod's IP address.
pub fn host<'a>(named: &'a Option<String>, pod_ip: &'a str) -> Result<&'a str, ProbeError> {
    let host = named
        .as_deref()
        .into_iter()
        .chain([pod_ip])
        .find(|host| !host.is_empty());
    host.ok_or(ProbeError::NoPodIp)
}

/// Opens a connection that closes with a reset, so that neither side is left in TIME_WAIT.
pub async fn connect(host: &str, port: u16) -> Result<TcpStream, ProbeError> {
    let addresses = lookup::addresses(host, port).await?;
    let stream = TcpStream::connect(addresses.as_slice())
        .await
        .map_err(|cause| ProbeError::Connect {
            host: host.to_owned(),
            port,
            cause,
        })?;
    rustix::net::sockopt::set_socket_linger(&stream, Some(Duration::ZERO))
        .map_err(ProbeError::client)?;
    Ok(stream)
}

/// Retries a refused connection until the caller gives up, as kubelet's gRPC client does.
pub async fn keep_connecting(host: &str, port: u16) -> Result<TcpStream, ProbeError> {
    let mut backoff = Backoff::new(Duration::from_millis(25), Duration::from_secs(1));
    loop {
        match connect(host, port).await {
            Err(error) if !error.is_inconclusive() => backoff.wait().await,
            outcome => return outcome,
        }
    }
}
