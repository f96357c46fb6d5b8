//! Runs `plimsoll load` from start to end: set-up, measurement, output and clean-up.

use std::io::{Write, stdout};
use std::process::ExitCode;

use anyhow::{Result, anyhow};
use plimsoll_api::{Client, ClientOptions};

use crate::args::{Args, CommonArgs, Subcommand};
use crate::cluster::{self, ClusterInfo};
use crate::console::say;
use crate::created::CreatedObjects;
use crate::history::{self, History, Record};
use crate::job::Job;
use crate::kube_burner::ResultsFolder;
use crate::progress::Progress;
use crate::report::Report;
use crate::run_id::new_uuid;
use crate::signals::Signals;
use crate::simulated::{SimulatedNodes, Simulation};
use crate::usage::{ClusterUsage, Meter};

const BAD_USAGE: u8 = 2;
const INTERRUPTED: u8 = 130;

/// Runs the command, and returns its exit code.
pub fn run(args: Args) -> ExitCode {
    if let Err(error) = args.subcommand.check() {
        say(&format!("plimsoll load: {error}"));
        return BAD_USAGE.into();
    }
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build();
    let result = runtime
        .map_err(Into::into)
        .and_then(|it| it.block_on(load(args)));
    result.unwrap_or_else(|error| {
        say(&format!("plimsoll load: {error:#}"));
        ExitCode::FAILURE
    })
}

async fn load(Args { subcommand, common }: Args) -> Result<ExitCode> {
    let client = Client::connect(common.kubeconfig.as_deref(), ClientOptions::default()).await?;
    let (cluster, images) = cluster::describe(&client).await?;
    say(&format!(
        "Cluster: {} (Kubernetes {}, nodes: {})",
        cluster.server, cluster.version, cluster.nodes
    ));
    let created = CreatedObjects::new(&client, &new_uuid()?);
    let simulated = |count| SimulatedNodes {
        client: client.clone(),
        run: created.run.clone(),
        count,
        version: cluster.version.clone(),
        tainted: true,
    };
    match subcommand {
        Subcommand::Nodes { nodes } => keep_nodes(simulated(nodes)).await,
        Subcommand::Workload(args) => {
            let job = Job::new(args, &created, images, simulated).await?;
            run_job(&job, &created, cluster, &common).await
        }
    }
}

/// Measures the job, writes its result, and cleans up however that ended.
async fn run_job(
    job: &Job,
    created: &CreatedObjects,
    cluster: ClusterInfo,
    common: &CommonArgs,
) -> Result<ExitCode> {
    let output = Output::open(job, &created.run, cluster, common)?;

    // From here on, a signal is acted on only where we wait for one. So none can come between
    // creating an object and recording it for the clean-up.
    let mut signals = Signals::catch()?;
    let mut simulation = job.nodes.clone().map(Simulation::new);
    let measuring = measure(job, created, common);
    let measured = match &mut simulation {
        Some(simulation) => on_simulated_nodes(simulation, measuring, &mut signals).await,
        None => signals.interruptible(measuring).await,
    };
    let result = match measured {
        Some(Ok((report, usage))) => output.write(&report, &usage),
        Some(Err(error)) => Err(error),
        None => Ok(INTERRUPTED.into()),
    };

    let wait_for_namespaces = !job.has_only_pods();
    let cleaned = created
        .clean_up(wait_for_namespaces, common.timeout(), &mut signals)
        .await;
    let result = after_clean_up(result, cleaned);
    match simulation {
        Some(simulation) => after_clean_up(result, simulation.remove(&mut signals).await),
        None => result,
    }
}

/// `plimsoll load nodes`: keeps simulated nodes for the user's own pods, until a signal.
async fn keep_nodes(nodes: SimulatedNodes) -> Result<ExitCode> {
    let mut signals = Signals::catch()?;
    let mut simulation = Simulation::new(nodes);
    let result = match simulation.add(&mut signals).await {
        Some(Ok(())) => {
            say("The nodes are Ready. Ctrl-C removes them.");
            match signals.interruptible(simulation.failure()).await {
                Some(error) => Err(error),
                None => Ok(ExitCode::SUCCESS),
            }
        }
        Some(Err(error)) => Err(error),
        None => Ok(INTERRUPTED.into()),
    };
    after_clean_up(result, simulation.remove(&mut signals).await)
}

/// Adds the simulated nodes, and then does `work`. It returns `None` if a signal came first.
async fn on_simulated_nodes<T>(
    simulation: &mut Simulation,
    work: impl Future<Output = Result<T>>,
    signals: &mut Signals,
) -> Option<Result<T>> {
    if let Err(error) = simulation.add(signals).await? {
        return Some(Err(error));
    }
    tokio::select! {
        result = signals.interruptible(work) => result,
        error = simulation.failure() => Some(Err(error)),
    }
}

async fn measure(
    job: &Job,
    created: &CreatedObjects,
    common: &CommonArgs,
) -> Result<(Report, ClusterUsage)> {
    let wanted = job.pods();
    say(&format!(
        "Creating {wanted} pods in {}",
        job.describe_namespaces(&created.run)
    ));
    let meter = Meter::start(
        &created.client,
        common.kubeconfig.as_deref(),
        &common.metrics,
    )
    .await;
    let progress = Progress::new(wanted)?;
    let running = job.run(created, common.timeout(), |settled| progress.set(settled));
    let tracker = tokio::select! {
        tracker = running => tracker?,
        never = progress.keep_showing() => match never {},
    };
    Ok((Report { wanted, tracker }, meter.stop().await))
}

/// Where a run's result goes. It is opened before the run, so that a bad path is found early.
struct Output {
    history: History,
    results: Option<ResultsFolder>,
    record: Record,
}

impl Output {
    fn open(job: &Job, run: &str, cluster: ClusterInfo, common: &CommonArgs) -> Result<Self> {
        let history = History::open(&common.history)?;
        let results = common.results().as_deref().map(ResultsFolder::open);
        Ok(Self {
            history,
            results: results.transpose()?,
            record: Record {
                version: history::VERSION,
                uuid: run.to_owned(),
                timestamp: jiff::Timestamp::now().round(jiff::Unit::Millisecond)?,
                workload: job.name.clone(),
                parameters: job.parameters.clone(),
                cluster,
                labels: common.labels.iter().cloned().collect(),
                passed: false,
                metrics: Default::default(),
                unmeasured: Default::default(),
            },
        })
    }

    /// Prints the result, records it, and returns the exit code for it.
    fn write(mut self, report: &Report, usage: &ClusterUsage) -> Result<ExitCode> {
        // A closed pipe must not prevent the record or the clean-up.
        _ = writeln!(stdout(), "{usage}\n{report}");
        let record = &mut self.record;
        record.passed = report.not_ready() == 0;
        record.unmeasured = usage.unmeasured();
        record.metrics = report.metrics();
        record.metrics.extend(usage.metrics());
        self.history.append(record)?;
        let path = self.history.path().display();
        say(&format!("Recorded run {} in {path}", record.uuid));
        if let Some(results) = &self.results {
            let folder = results.write(record, &report.tracker)?;
            say(&format!("Wrote {}", folder.display()));
        }
        Ok(if record.passed {
            ExitCode::SUCCESS
        } else {
            ExitCode::FAILURE
        })
    }
}

/// Combines the results of a run and of its clean-up, so that neither's error is lost.
fn after_clean_up(result: Result<ExitCode>, cleaned: Result<()>) -> Result<ExitCode> {
    match (result, cleaned) {
        (Err(first), Err(second)) => Err(anyhow!("{first:#}; then {second:#}")),
        (result, cleaned) => cleaned.and(result),
    }
}
