//! Measures the node agent of the sandbox that we are in: pods one at a time, then a burst, and
//! then at rest.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use plimsoll_load::batch::{Batch, Pace};
use plimsoll_load::namespace::Namespace;
use plimsoll_load::pod::{Pod, Stage};
use plimsoll_load::pod_spec::{Images, pod_spec};
use plimsoll_load::quantiles::Quantiles;
use plimsoll_load::report::Report;
use plimsoll_load::run_id::new_uuid;
use serde_json::Value;
use tokio::time::sleep;

use crate::args::{AgentLoad, PAUSE_BETWEEN_PODS, Section};
use crate::figures::{Figure, Figures};
use crate::list::list;
use crate::process::Process;
use crate::{sandbox, scrape};

const ONE_AT_A_TIME: Pace = Pace {
    concurrency: 1,
    interval: Duration::ZERO,
    pause: PAUSE_BETWEEN_PODS,
};
const TIMEOUT: Duration = Duration::from_secs(300);
/// The agent gets this long to finish one step's work, so that it isn't counted in the next.
const PAUSE_BETWEEN_STEPS: Duration = Duration::from_secs(2);

pub async fn measure(load: &AgentLoad, section: Section) -> Result<Figures> {
    let has_probe = section == Section::Probes;
    let agent = sandbox::part("node")?;
    let runtime = sandbox::part("containerd")?;
    let namespace = sandbox::create_namespace(&new_uuid()?).await?;
    let spec = pod_spec(Images::SANDBOX.choose(has_probe), has_probe);
    let rest = Duration::from_secs(load.rest.into());

    let single = start_one_at_a_time(&namespace, &spec, load).await?;
    let mut figures = Figures::from([(Figure::Median, single.p50), (Figure::Slowest, single.max)]);

    sleep(PAUSE_BETWEEN_STEPS).await;
    let cpu_before = agent.cpu()?;
    let burst = start_pods(
        &namespace,
        "burst",
        &spec,
        load.burst.into(),
        Pace::ALL_AT_ONCE,
    )
    .await?;
    if let Some(millis) = burst.all_ready() {
        figures.insert(Figure::Burst, millis / 1000.0);
    }
    // The burst's CPU includes work that an agent puts off, such as events.
    sleep(Duration::from_secs(load.settle.into())).await;
    let busy_seconds = (agent.cpu()? - cpu_before).as_secs_f64();

    let groups = [
        vec![agent],
        vec![runtime],
        Process::named("containerd-shim")?,
    ];
    let [agent_cpu, runtime_cpu, shims_cpu] = millicores(&groups, rest).await?;
    // What the agent would have used at rest while it settled doesn't belong to the burst.
    let idle_seconds = agent_cpu / 1000.0 * f64::from(load.settle);
    figures.extend([
        (Figure::BurstCpu, busy_seconds - idle_seconds),
        (Figure::RestCpu, agent_cpu),
        (Figure::RestCpuWithRuntime, agent_cpu + runtime_cpu),
        (
            Figure::RestCpuWithShims,
            agent_cpu + runtime_cpu + shims_cpu,
        ),
        (Figure::Memory, agent.resident_mib()?),
        (Figure::AnonymousMemory, agent.anonymous_mib()?),
    ]);

    if section == Section::Scrape {
        let cpu = scrape::millicores(&namespace, agent, rest).await?;
        figures.insert(Figure::ScrapedCpu, cpu);
        figures.insert(Figure::ScrapedMemory, agent.resident_mib()?);
    }
    check_still_ready(&namespace, load.pods_at_rest()).await?;
    Ok(figures)
}

/// Returns the latencies from create to Ready. The last round's pods stay.
async fn start_one_at_a_time(
    namespace: &Namespace,
    spec: &Value,
    load: &AgentLoad,
) -> Result<Quantiles> {
    let mut latencies = Vec::new();
    for (round, pods) in load.rounds().enumerate() {
        namespace.delete_pods().await?;
        sleep(PAUSE_BETWEEN_STEPS).await;
        let name = format!("single{round}");
        let report = start_pods(namespace, &name, spec, pods, ONE_AT_A_TIME).await?;
        latencies.extend(report.tracker.latencies(Stage::Ready));
    }
    Quantiles::of(latencies).context("no samples")
}

/// Creates pods, and fails unless all become Ready.
pub async fn start_pods(
    namespace: &Namespace,
    name: &str,
    spec: &Value,
    pods: usize,
    pace: Pace,
) -> Result<Report> {
    let batch = Batch {
        name,
        spec,
        pods,
        pace,
        timeout: TIMEOUT,
    };
    let report = Report {
        wanted: pods,
        tracker: batch.run(namespace, drop).await?,
    };
    ensure!(report.not_ready() == 0, "pods failed to start:\n{report}");
    Ok(report)
}

/// The CPU that each group of processes uses over the next `window`.
async fn millicores<const N: usize>(
    groups: &[Vec<Process>; N],
    window: Duration,
) -> Result<[f64; N]> {
    let group_cpu = |group: &Vec<Process>| group.iter().map(|process| process.cpu()).sum();
    let read = || {
        groups
            .iter()
            .map(group_cpu)
            .collect::<Result<Vec<Duration>>>()
    };
    let start = Instant::now();
    let before = read()?;
    sleep(window).await;
    let elapsed = start.elapsed();
    let after = read()?;
    Ok(std::array::from_fn(|index| {
        (after[index] - before[index]).div_duration_f64(elapsed) * 1000.0
    }))
}

/// An agent that had lost its pods would look cheap.
async fn check_still_ready(namespace: &Namespace, expected: usize) -> Result<()> {
    let pods = list::<Pod>(namespace.client(), &namespace.pods_path(), "").await?;
    let ready = pods
        .iter()
        .filter(|pod| pod.has_reached(Stage::Ready))
        .count();
    ensure!(
        ready == expected,
        "only {ready} of {expected} pods were still Ready after the rest"
    );
    Ok(())
}
