//! Observes one sandbox, and checks that it has the network that its pod asks for.

use k8s_openapi::api::core::v1::Pod;
use plimsoll_cri::{
    Error, RuntimeClient,
    v1::{self, NamespaceMode, PodSandboxState},
};
use plimsoll_node_pod::PodExt;

use super::verbose;
use crate::pod::observed::ObservedSandbox;

/// Returns `None` if the sandbox has gone since it was listed. A sandbox that is `known` to be
/// ready is asked about again only with `recheck`.
pub async fn observe(
    runtime: &RuntimeClient,
    pod: &Pod,
    listed: v1::PodSandbox,
    known: Option<&ObservedSandbox>,
    recheck: bool,
) -> Result<Option<ObservedSandbox>, Error> {
    let is_listed_ready = listed.state() == PodSandboxState::SandboxReady;
    if let Some(known) = known
        && (!is_listed_ready || (known.ready && !recheck))
    {
        return Ok(Some(ObservedSandbox {
            ready: is_listed_ready,
            ..known.clone()
        }));
    }
    let known_pid = known.and_then(|known| known.pid);
    let ask = |verbose| runtime.pod_sandbox_status(&listed.id, verbose);
    let Some(response) = verbose::ask_status(is_listed_ready && known_pid.is_none(), ask).await?
    else {
        return Ok(None);
    };
    let status = response.status.unwrap_or_default();
    let is_ready = is_listed_ready && status.state() == PodSandboxState::SandboxReady;
    let defect = defect(pod, &status).filter(|_| is_ready);
    let network = status.network.unwrap_or_default();
    let additional_ips = network.additional_ips.into_iter().map(|more| more.ip);
    let ips = [network.ip].into_iter().chain(additional_ips);
    Ok(Some(ObservedSandbox {
        id: listed.id,
        attempt: listed.metadata.unwrap_or_default().attempt,
        created_at: verbose::timestamp(listed.created_at).unwrap_or_default(),
        ready: is_ready && defect.is_none(),
        defect,
        pid: verbose::pid(&response.info).or(known_pid),
        ips: ips.filter(|ip| !ip.is_empty()).collect(),
        stopped: false,
    }))
}

/// Why a sandbox that the runtime calls ready must be replaced. What the runtime doesn't report
/// counts as right.
fn defect(pod: &Pod, status: &v1::PodSandboxStatus) -> Option<&'static str> {
    // An orphan has no spec to compare with.
    pod.container_names().next()?;
    let namespaces = status
        .linux
        .as_ref()
        .and_then(|linux| linux.namespaces.as_ref()?.options.as_ref());
    if namespaces.is_some_and(|own| (own.network() == NamespaceMode::Node) != pod.on_host_network())
    {
        return Some("the pod's hostNetwork has changed");
    }
    let lacks_address = status
        .network
        .as_ref()
        .is_some_and(|network| network.ip.is_empty());
    (lacks_address && !pod.on_host_network()).then_some("it has no IP address")
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_ready_sandbox_needs_an_address_and_the_network_that_the_pod_asks_for() {
        for (host_network, mode, ip, usable) in [
            (false, NamespaceMode::Pod, Some("10.0.0.1"), true),
            (false, NamespaceMode::Pod, Some(""), false),
            (false, NamespaceMode::Pod, None, true),
            (false, NamespaceMode::Node, None, false),
            (true, NamespaceMode::Node, Some(""), true),
            (true, NamespaceMode::Pod, Some("10.0.0.1"), false),
        ] {
            let spec = json!({"hostNetwork": host_network, "containers": [{"name": "c"}]});
            let pod = from_value(json!({"spec": spec})).unwrap();
            let options = Some(v1::NamespaceOption {
                network: mode.into(),
                ..Default::default()
            });
            let status = v1::PodSandboxStatus {
                network: ip.map(|ip| v1::PodSandboxNetworkStatus {
                    ip: ip.into(),
                    ..Default::default()
                }),
                linux: Some(v1::LinuxPodSandboxStatus {
                    namespaces: Some(v1::Namespace { options }),
                }),
                ..Default::default()
            };
            assert_eq!(
                defect(&pod, &status).is_none(),
                usable,
                "{host_network} {mode:?} {ip:?}"
            );
        }
    }
}
