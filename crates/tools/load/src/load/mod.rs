//! `plimsoll load`: puts a workload on a cluster, reports its latencies, and cleans up.

mod args;
pub(crate) mod batch;
pub(crate) mod cluster;
pub(crate) mod density;
#[cfg(test)]
mod faulty;
mod interrupts;
mod job;
mod made;
pub(crate) mod namespace;
mod progress;
pub(crate) mod report;
pub(crate) mod simulated;
pub(crate) mod tracker;
mod usage;
mod values;
mod watching;
mod workload;

use std::{
    io::{Write, stdout},
    process::ExitCode,
    time::Duration,
};

use anyhow::{Result, anyhow};
pub use args::Args;
pub(crate) use args::MAX_PODS;
use args::{Common, Workload};
use interrupts::Interrupts;
use job::Job;
use made::Made;
use plimsoll_api::{Client, ClientOptions};
use progress::Progress;
use report::Report;
use simulated::{Simulation, nodes::Nodes};
use usage::{Meter, Usage};

use crate::{
    burner::Results,
    history::{self, History, Record},
    say,
};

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

async fn load(Args { workload, common }: Args) -> Result<ExitCode> {
    let client = Client::connect(common.kubeconfig.as_deref(), ClientOptions::default()).await?;
    let (cluster, images) = cluster::describe(&client).await?;
    say(&format!(
        "Cluster: {} (Kubernetes {}, nodes: {})",
        cluster.server, cluster.version, cluster.nodes
    ));
    let made = Made::new(&client, &history::new_uuid()?);
    let simulated = |count| Nodes {
        client: client.clone(),
        run: made.run.clone(),
        count,
        version: cluster.version.clone(),
        tainted: true,
    };
    let job = match workload {
        Workload::Nodes { nodes } => return hold(simulated(nodes)).await,
        Workload::Measured(options) => Job::new(options, &made, images, simulated).await?,
    };
    let mut history = History::open(&common.history)?;
    let results = common
        .results()
        .map(|folder| Results::open(&folder))
        .transpose()?;
    let mut record = Record {
        version: history::VERSION,
        uuid: made.run.clone(),
        timestamp: jiff::Timestamp::now().round(jiff::Unit::Millisecond)?,
        workload: job.name.clone(),
        parameters: job.parameters.clone(),
        cluster,
        labels: common.labels.iter().cloned().collect(),
        passed: false,
        metrics: Default::default(),
        unmeasured: Default::default(),
    };

    // From here on a signal waits its turn, so that none can come between making an object and
    // knowing of it.
    let mut interrupts = Interrupts::catch()?;
    let mut simulation = job.nodes.clone().map(Simulation::new);
    let outcome = on(
        simulation.as_mut(),
        measure(&job, &made, &common),
        &mut interrupts,
    )
    .await
    .map(|measured| {
        let (report, usage) = measured?;
        // A closed pipe must cost neither the record nor the clean-up.
        _ = writeln!(stdout(), "{usage}\n{report}");
        (record.passed, record.unmeasured) = (report.not_ready() == 0, usage.unmeasured());
        record.metrics = report
            .metrics()
            .into_iter()
            .chain(usage.metrics())
            .collect();
        history.append(&record)?;
        say(&format!(
            "Recorded run {} in {}",
            record.uuid,
            common.history.display()
        ));
        if let Some(results) = &results {
            say(&format!(
                "Wrote {}",
                results.write(&record, &report.tracker)?.display()
            ));
        }
        anyhow::Ok(if record.passed {
            ExitCode::SUCCESS
        } else {
            ExitCode::FAILURE
        })
    });

    let cleaned = made
        .clean_up(
            !job.is_pods_alone(),
            Duration::from_secs(common.timeout),
            &mut interrupts,
        )
        .await;
    let outcome = then(outcome.unwrap_or(Ok(INTERRUPTED.into())), cleaned);
    match simulation {
        Some(simulation) => then(outcome, simulation.remove(&mut interrupts).await),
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
            interrupts
                .allow(simulation.failure())
                .await
                .map_or(Ok(ExitCode::SUCCESS), Err)
        }
        Some(Err(error)) => Err(error),
        None => Ok(INTERRUPTED.into()),
    };
    then(outcome, simulation.remove(&mut interrupts).await)
}

/// Does `work`, on simulated nodes if there are any. `None` if a signal came first.
async fn on<T>(
    simulation: Option<&mut Simulation>,
    work: impl Future<Output = Result<T>>,
    interrupts: &mut Interrupts,
) -> Option<Result<T>> {
    let Some(simulation) = simulation else {
        return interrupts.allow(work).await;
    };
    if let Err(error) = simulation.add(interrupts).await? {
        return Some(Err(error));
    }
    tokio::select! {
        done = interrupts.allow(work) => done,
        error = simulation.failure() => Some(Err(error)),
    }
}

async fn measure(job: &Job, made: &Made, common: &Common) -> Result<(Report, Usage)> {
    say(&format!(
        "Creating {} pods in {}",
        job.pods(),
        job.home(&made.run)
    ));
    let meter = Meter::start(&made.client, common.kubeconfig.as_deref(), &common.metrics).await;
    let progress = Progress::new(job.pods())?;
    let tracker = tokio::select! {
        tracker = job.run(made, Duration::from_secs(common.timeout), |settled| progress.set(settled)) => tracker?,
        never = progress.keep_showing() => match never {},
    };
    Ok((
        Report {
            wanted: job.pods(),
            tracker,
        },
        meter.stop().await,
    ))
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
