//! Measures the least time that starting a pod can take, by driving the runtime over CRI with no
//! Kubernetes.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt, stream};
use plimsoll_cri::{RuntimeClient, v1};
use plimsoll_load::pod_spec::Images;
use plimsoll_load::quantiles::Quantiles;
use tokio::time::sleep;

use crate::args::{AgentLoad, PAUSE_BETWEEN_PODS};
use crate::figures::{Figure, Figures};
use crate::sandbox;

/// containerd finishes a burst sooner if it starts a few pods at a time, rather than all at once.
const CONCURRENT_STARTS: usize = 4;

pub async fn measure(load: &AgentLoad) -> Result<Figures> {
    // An agent would remove these pods as orphans.
    sandbox::stop_part("node")?;
    let runtime = &RuntimeClient::new("unix:///run/containerd/containerd.sock");

    let mut latencies = Vec::<Duration>::new();
    let mut running = Vec::<String>::new();
    for pods in load.rounds() {
        for pod in running.drain(..) {
            runtime.stop_pod_sandbox(&pod).await?;
            runtime.remove_pod_sandbox(&pod).await?;
        }
        for _ in 0..pods {
            sleep(PAUSE_BETWEEN_PODS).await;
            let start = Instant::now();
            running.push(start_pod(runtime, format!("single-{}", latencies.len())).await?);
            latencies.push(start.elapsed());
        }
    }
    let quantiles = Quantiles::of(latencies).context("no samples")?;

    let start = Instant::now();
    let starts =
        stream::iter(0..load.burst).map(|index| start_pod(runtime, format!("burst-{index}")));
    starts
        .buffer_unordered(CONCURRENT_STARTS)
        .try_collect::<Vec<_>>()
        .await?;
    let burst = start.elapsed().as_secs_f64();
    Ok(Figures::from([
        (Figure::Median, quantiles.p50),
        (Figure::Slowest, quantiles.max),
        (Figure::Burst, burst),
    ]))
}

/// Makes the three calls that no agent can do without, and returns the pod sandbox's ID.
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
