//! Reaching a container over the network.

use std::time::Duration;

use k8s_openapi::{api::core::v1::Container, apimachinery::pkg::util::intstr::IntOrString};
use plimsoll_base::Backoff;
use plimsoll_model::items;
use tokio::{net::TcpStream, time::Instant};

use super::{Fault, lookup};

pub fn port(wanted: &IntOrString, container: &Container) -> Result<u16, Fault> {
    let number = match wanted {
        IntOrString::Int(number) => *number,
        IntOrString::String(name) => {
            let named = items(&container.ports)
                .iter()
                .find(|port| port.name.as_ref() == Some(name));
            let number = named.map(|port| port.container_port).or(name.parse().ok());
            number
                .ok_or_else(|| Fault::Erred(format!("the container has no port named {name:?}")))?
        }
    };
    let valid = u16::try_from(number).ok().filter(|number| *number > 0);
    valid.ok_or_else(|| Fault::Erred(format!("invalid port number: {number}")))
}

/// The host that a probe or hook names, or else the pod's address.
pub fn host<'a>(named: &'a Option<String>, pod_ip: &'a str) -> Result<&'a str, Fault> {
    let host = named
        .as_deref()
        .into_iter()
        .chain([pod_ip])
        .find(|host| !host.is_empty());
    host.ok_or_else(|| Fault::erred("the pod has no address"))
}

/// A connection that ends with a reset, and so leaves no socket in TIME_WAIT on either side.
pub async fn connect(host: &str, port: u16) -> Result<TcpStream, Fault> {
    let addresses = lookup::addresses(host, port).await?;
    let stream = TcpStream::connect(addresses.as_slice())
        .await
        .map_err(|error| {
            let cause = error
                .to_string()
                .split(" (os")
                .next()
                .unwrap_or_default()
                .to_lowercase();
            Fault::Failed(format!("dial tcp {host}:{port}: connect: {cause}"))
        })?;
    rustix::net::sockopt::set_socket_linger(&stream, Some(Duration::ZERO)).map_err(Fault::erred)?;
    Ok(stream)
}

/// Tries again after a refusal for as long as `limit` allows, as kubelet's gRPC client does.
pub async fn connect_within(limit: Duration, host: &str, port: u16) -> Result<TcpStream, Fault> {
    let (began, mut pauses) = (
        Instant::now(),
        Backoff::new(Duration::from_millis(25), Duration::from_secs(1)),
    );
    loop {
        let pause = pauses.step();
        match connect(host, port).await {
            Err(Fault::Failed(_)) if began.elapsed().saturating_add(pause) < limit => {
                tokio::time::sleep(pause).await
            }
            outcome => return outcome,
        }
    }
}
