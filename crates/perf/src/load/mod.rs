//! `plimsoll load`: puts a workload on a cluster, reports its latencies, and cleans up.

mod args;
pub(crate) mod batch;
pub(crate) mod cluster;
pub(crate) mod density;
mod interrupts;
pub(crate) mod namespace;
pub(crate) mod report;
pub(crate) mod simulated;
pub(crate) mod tracker;

use std::{
    io::{Write, stderr, stdout},
    process::ExitCode,
    time::Duration,
};

use anyhow::{Result, anyhow};
pub use args::Args;
pub(crate) use args::MAX_PODS;
use args::Workload;
use batch::Batch;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use interrupts::Interrupts;
use namespace::Namespace;
use plimsoll_api::{Client, Options};
use report::Report;
use serde_json::{json, to_value};
use simulated::{Simulation, nodes::Nodes};

use crate::history::{self, History, Record};

const BAD_USAGE: u8 = 2;
const INTERRUPTED: u8 = 130;
/// On all that a run makes outside its namespace, and on that. Its value is the run's UUID.
const RUN_LABEL: &str = "plimsoll.io/load";
/// More requests in flight would only wait in the API server's queue, or be turned away from it.
const REQUESTS_IN_FLIGHT: usize = 16;

pub fn run(args: Args) -> ExitCode {
    if let Err(problem) = args.workload.check() {
        say(&format!("plimsoll load: {problem}"));
        return BAD_USAGE.into();
    }
    crate::exit_code("load", crate::block_on(load(args)))
}

async fn load(args: Args) -> Result<ExitCode> {
    let timeout = Duration::from_secs(args.timeout);
    let client = Client::connect(args.kubeconfig.as_deref(), Options::default()).await?;
    let (cluster, images) = cluster::describe(&client).await?;
    say(&format!("Cluster: {} (Kubernetes {}, nodes: {})", cluster.server, cluster.version, cluster.nodes));
    let uuid = history::new_uuid()?;
    let simulated = |count| Nodes {
        client: client.clone(),
        run: uuid.clone(),
        count,
        version: cluster.version.clone(),
        tainted: true,
    };
    let (workload, parameters, spec, pods, pace, nodes) = match args.workload {
        Workload::Nodes { nodes } => return hold(simulated(nodes)).await,
        Workload::NodeDensity(mut density) => {
            let image = density.image.get_or_insert_with(|| images.choose(density.probe).into());
            let spec = density::pod_spec(image, density.probe);
            ("node-density", to_value(&density)?, spec, density.pods, density.limits.pace(), None)
        }
        Workload::Scheduling(scheduling) => {
            let (nodes, mut spec) = (simulated(scheduling.nodes), density::pod_spec(images.pause, false));
            nodes.attract(&mut spec);
            spec["schedulerName"] = json!(scheduling.scheduler_name);
            // So that they go without their node's word, which is missing after `kill -9`.
            spec["terminationGracePeriodSeconds"] = json!(0);
            ("scheduling", to_value(&scheduling)?, spec, scheduling.pods, scheduling.limits.pace(), Some(nodes))
        }
    };
    let batch = Batch { name: "pod", spec: &spec, pods: pods as usize, pace, timeout };
    let mut history = History::open(&args.history)?;
    let mut record = Record {
        version: history::VERSION,
        uuid,
        timestamp: jiff::Timestamp::now().round(jiff::Unit::Millisecond)?,
        workload: workload.into(),
        parameters,
        cluster,
        labels: args.labels.into_iter().collect(),
        passed: false,
        metrics: Default::default(),
    };

    // From here on a signal waits its turn, so that none can come between making an object and knowing of it.
    let mut interrupts = Interrupts::catch()?;
    let namespace = Namespace::create(&client, &record.uuid).await?;
    let mut simulation = nodes.map(Simulation::new);
    let outcome = measure_on(simulation.as_mut(), &namespace, &batch, &mut interrupts).await.map(|report| {
        let report = report?;
        // A closed pipe must cost neither the record nor the clean-up.
        _ = writeln!(stdout(), "{report}");
        (record.passed, record.metrics) = (report.not_ready() == 0, report.metrics());
        history.append(&record)?;
        say(&format!("Recorded run {} in {}", record.uuid, args.history.display()));
        anyhow::Ok(if record.passed { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    });

    let outcome = then(outcome.unwrap_or(Ok(INTERRUPTED.into())), clean_up(&namespace, timeout, &mut interrupts).await);
    match simulation {
        Some(simulation) => then(outcome, simulation.remove().await),
        None => outcome,
    }
}

/// Keeps simulated nodes for others' pods, until a signal.
async fn hold(nodes: Nodes) -> Result<ExitCode> {
    let mut interrupts = Interrupts::catch()?;
    let mut simulation = Simulation::new(nodes);
    let outcome = match simulation.add(&mut interrupts).await {
        Some(Ok(())) => {
            say("The nodes are Ready. Ctrl-C removes them.");
            interrupts.allow(simulation.failure()).await.map_or(Ok(ExitCode::SUCCESS), Err)
        }
        Some(Err(error)) => Err(error),
        None => Ok(INTERRUPTED.into()),
    };
    then(outcome, simulation.remove().await)
}

/// `None` if a signal came first.
async fn measure_on(
    simulation: Option<&mut Simulation>,
    namespace: &Namespace,
    batch: &Batch<'_>,
    interrupts: &mut Interrupts,
) -> Option<Result<Report>> {
    let Some(simulation) = simulation else { return interrupts.allow(measure(namespace, batch)).await };
    if let Err(error) = simulation.add(interrupts).await? {
        return Some(Err(error));
    }
    tokio::select! {
        report = interrupts.allow(measure(namespace, batch)) => report,
        error = simulation.failure() => Some(Err(error)),
    }
}

async fn measure(namespace: &Namespace, batch: &Batch<'_>) -> Result<Report> {
    say(&format!("Creating {} pods in the namespace {}", batch.pods, namespace.name()));
    namespace.accepts_pods().await?;
    let style = ProgressStyle::with_template("{bar:40} {pos}/{len} pods, {elapsed}")?;
    let bar = ProgressBar::new(batch.pods as u64).with_style(style).with_finish(ProgressFinish::AndClear);
    let tracker = batch.run(namespace, |settled| bar.set_position(settled as u64)).await?;
    Ok(Report { wanted: batch.pods, tracker })
}

/// Waits for the pods to go, so that a run right after this one finds the nodes as this one did.
async fn clean_up(namespace: &Namespace, timeout: Duration, interrupts: &mut Interrupts) -> Result<()> {
    namespace.delete().await?;
    say(&format!("Deleting the namespace {}", namespace.name()));
    match interrupts.allow(tokio::time::timeout(timeout, namespace.empty())).await {
        Some(Ok(Ok(()))) => {}
        _ => say("Its pods are still going. The cluster finishes that by itself."),
    }
    Ok(())
}

/// The outcome of a run and of a clean-up after it, with neither's error lost.
fn then(outcome: Result<ExitCode>, cleaned: Result<()>) -> Result<ExitCode> {
    match (outcome, cleaned) {
        (Err(first), Err(second)) => Err(anyhow!("{first:#}; then {second:#}")),
        (outcome, cleaned) => cleaned.and(outcome),
    }
}

/// The part of a run's UUID that goes into names.
fn short_id(run: &str) -> &str {
    run.split('-').next().unwrap_or(run)
}

/// Unlike `eprintln!`, this survives a terminal that has hung up.
fn say(line: &str) {
    _ = writeln!(stderr(), "{line}");
}
