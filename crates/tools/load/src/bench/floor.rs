//! The least that starting a pod can take: the runtime driven over CRI, with no Kubernetes.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt, stream};
use plimsoll_cri::{RuntimeClient, v1};
use tokio::time::sleep;

use super::{
    PAUSE, Size,
    figures::{Figures, Row},
    sandbox,
};
use crate::{load::density::Images, quantiles::Quantiles};

/// containerd starts many pods sooner a few at a time than all at once.
const AT_A_TIME: usize = 4;

pub async fn measure(size: &Size) -> Result<Figures> {
    // An agent would remove these pods as orphans.
    sandbox::stop_part("node")?;
    let runtime = &RuntimeClient::new("unix:///run/containerd/containerd.sock");

    let (mut latencies, mut running) = (Vec::<Duration>::new(), Vec::<String>::new());
    for pods in size.rounds() {
        for pod in running.drain(..) {
            runtime.stop_pod_sandbox(&pod).await?;
            runtime.remove_pod_sandbox(&pod).await?;
        }
        for _ in 0..pods {
            sleep(PAUSE).await;
            let start = Instant::now();
            running.push(start_pod(runtime, format!("single-{}", latencies.len())).await?);
            latencies.push(start.elapsed());
        }
    }
    let quantiles = Quantiles::of(latencies).context("no samples")?;

    let start = Instant::now();
    let starts =
        stream::iter(0..size.burst).map(|index| start_pod(runtime, format!("burst-{index}")));
    starts
        .buffer_unordered(AT_A_TIME)
        .try_collect::<Vec<_>>()
        .await?;
    let burst = start.elapsed().as_secs_f64();
    Ok(Figures::from([
        (Row::Median, quantiles.p50),
        (Row::Slowest, quantiles.max),
        (Row::Burst, burst),
    ]))
}

/// The three calls that no agent can do without. Returns the sandbox.
async fn start_pod(runtime: &RuntimeClient, name: String) -> Result<String> {
    let namespace_options = Some(v1::NamespaceOption {
        pid: v1::NamespaceMode::Container.into(),
        ..Default::default()
    });
    let sandbox = v1::PodSandboxConfig {
        hostname: name.clone(),
        log_directory: format!("/var/log/pods/floor_{name}"),
        linux: Some(v1::LinuxPodSandboxConfig {
            cgroup_parent: format!("/floor/{name}"),
            security_context: Some(v1::LinuxSandboxSecurityContext {
                namespace_options: namespace_options.clone(),
                ..Default::default()
            }),
            ..Default::default()
        }),
        metadata: Some(v1::PodSandboxMetadata {
            uid: name.clone(),
            name,
            namespace: "floor".into(),
            attempt: 0,
        }),
        ..Default::default()
    };
    let container = v1::ContainerConfig {
        metadata: Some(v1::ContainerMetadata {
            name: "main".into(),
            attempt: 0,
        }),
        image: Some(v1::ImageSpec {
            image: Images::SANDBOX.pause.into(),
            ..Default::default()
        }),
        log_path: "main.log".into(),
        linux: Some(v1::LinuxContainerConfig {
            security_context: Some(v1::LinuxContainerSecurityContext {
                namespace_options,
                ..Default::default()
            }),
            ..Default::default()
        }),
        ..Default::default()
    };
    std::fs::create_dir_all(&sandbox.log_directory)?;

    let request = v1::RunPodSandboxRequest {
        config: Some(sandbox.clone()),
        ..Default::default()
    };
    let pod = runtime.run_pod_sandbox(request).await?;
    let request = v1::CreateContainerRequest {
        pod_sandbox_id: pod.clone(),
        config: Some(container),
        sandbox_config: Some(sandbox),
    };
    let container = runtime.create_container(request).await?;
    runtime.start_container(&container).await?;
    Ok(pod)
}
