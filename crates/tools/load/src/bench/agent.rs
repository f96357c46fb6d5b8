//! Measures the node agent of the sandbox that we are in.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use plimsoll_api::{Client, ClientOptions};
use serde::Deserialize;
use serde_json::Value;
use tokio::time::sleep;

use super::{
    PAUSE, Section, Size,
    figures::{Figures, Row},
    process::Process,
    sandbox, scrape,
};
use crate::{
    history::new_uuid,
    load::{
        batch::{Batch, Pace},
        density::{Images, pod_spec},
        namespace::Namespace,
        report::Report,
        tracker::{Pod, Stage},
    },
    quantiles::Quantiles,
};

const ONE_AT_A_TIME: Pace = Pace {
    concurrency: 1,
    interval: Duration::ZERO,
    pause: PAUSE,
};
const TIMEOUT: Duration = Duration::from_secs(300);
/// For what the last step left to do, so that it isn't billed to the next.
const BETWEEN_STEPS: Duration = Duration::from_secs(2);

pub async fn measure(size: &Size, section: Section) -> Result<Figures> {
    let probe = section == Section::Probes;
    let (agent, runtime) = (sandbox::part("node")?, sandbox::part("containerd")?);
    let client = Client::connect(None, ClientOptions::default()).await?;
    let namespace = Namespace::create(&client, &new_uuid()?).await?;
    namespace.accepts_pods().await?;
    let spec = pod_spec(Images::SANDBOX.choose(probe), probe);
    let mut figures = Figures::new();

    let mut latencies = Vec::new();
    for (round, pods) in size.rounds().enumerate() {
        namespace.empty().await?;
        sleep(BETWEEN_STEPS).await;
        let report = start(
            &namespace,
            &format!("single{round}"),
            &spec,
            pods,
            ONE_AT_A_TIME,
        )
        .await?;
        latencies.extend(report.tracker.latencies(Stage::Ready));
    }
    let quantiles = Quantiles::of(latencies).context("no samples")?;
    figures.extend([(Row::Median, quantiles.p50), (Row::Slowest, quantiles.max)]);

    sleep(BETWEEN_STEPS).await;
    let before = agent.cpu()?;
    let report = start(
        &namespace,
        "burst",
        &spec,
        size.burst.into(),
        Pace::ALL_AT_ONCE,
    )
    .await?;

    figures.extend(
        report
            .all_ready()
            .map(|millis| (Row::Burst, millis / 1000.0)),
    );

    sleep(Duration::from_secs(size.settle.into())).await;
    let busy = (agent.cpu()? - before).as_secs_f64();
    let groups = [
        vec![agent],
        vec![runtime],
        Process::named("containerd-shim")?,
    ];
    let [ours, containerd, shims] =
        millicores(&groups, Duration::from_secs(size.rest.into())).await?;
    figures.extend([
        // Work that an agent puts off, such as events, counts too. What it would have used at rest
        // meanwhile doesn't.
        (Row::BurstCpu, busy - ours / 1000.0 * f64::from(size.settle)),
        (Row::RestCpu, ours),
        (Row::RestCpuWithRuntime, ours + containerd),
        (Row::RestCpuWithShims, ours + containerd + shims),
        (Row::Memory, agent.resident_mib()?),
        (Row::AnonymousMemory, agent.anonymous_mib()?),
    ]);

    if section == Section::Scrape {
        let cpu = scrape::millicores(
            &client,
            agent,
            &namespace.pods(),
            Duration::from_secs(size.rest.into()),
        )
        .await?;
        figures.extend([
            (Row::ScrapedCpu, cpu),
            (Row::ScrapedMemory, agent.resident_mib()?),
        ]);
    }

    // An agent that has let its pods go would look cheap.
    let ready = count_ready(&namespace).await?;
    ensure!(
        ready == size.pods(),
        "only {ready} of {} pods were still Ready after the rest",
        size.pods()
    );
    Ok(figures)
}

pub async fn start(
    namespace: &Namespace,
    name: &str,
    spec: &Value,
    pods: usize,
    pace: Pace,
) -> Result<Report> {
    let tracker = Batch {
        name,
        spec,
        pods,
        pace,
        timeout: TIMEOUT,
    }
    .run(namespace, drop)
    .await?;
    let report = Report {
        wanted: pods,
        tracker,
    };
    ensure!(report.not_ready() == 0, "pods failed to start:\n{report}");
    Ok(report)
}

/// What each group of processes uses over the next `window`.
async fn millicores<const N: usize>(
    groups: &[Vec<Process>; N],
    window: Duration,
) -> Result<[f64; N]> {
    let read = || {
        groups
            .iter()
            .map(|group| group.iter().map(|each| each.cpu()).sum())
            .collect::<Result<Vec<Duration>>>()
    };
    let (start, before) = (Instant::now(), read()?);
    sleep(window).await;
    let (elapsed, after) = (start.elapsed(), read()?);
    Ok(std::array::from_fn(|index| {
        (after[index] - before[index]).div_duration_f64(elapsed) * 1000.0
    }))
}

async fn count_ready(namespace: &Namespace) -> Result<usize> {
    #[derive(Deserialize)]
    struct Pods {
        items: Vec<Pod>,
    }
    let pods: Pods = namespace.client().get(&namespace.pods()).await?;
    Ok(pods
        .items
        .iter()
        .filter(|pod| pod.has_reached(Stage::Ready))
        .count())
}
