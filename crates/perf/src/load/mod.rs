//! `plimsoll load`: puts a workload on a cluster, reports its latencies, and cleans up.

mod args;
pub(crate) mod batch;
pub(crate) mod cluster;
pub(crate) mod density;
pub(crate) mod namespace;
pub(crate) mod report;
pub(crate) mod tracker;

use std::{
    io::{Write, stderr, stdout},
    process::ExitCode,
    time::Duration,
};

use anyhow::{Result, anyhow};
pub use args::Args;
use args::Workload;
use batch::Batch;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use namespace::Namespace;
use plimsoll_api::{Client, Options};
use report::Report;
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::history::{self, History, Record};

const INTERRUPTED: u8 = 130;

pub fn run(args: Args) -> ExitCode {
    crate::exit_code("load", crate::block_on(load(args)))
}

async fn load(args: Args) -> Result<ExitCode> {
    let Workload::NodeDensity(mut density) = args.workload;
    let timeout = Duration::from_secs(args.timeout);
    let client = Client::connect(args.kubeconfig.as_deref(), Options::default()).await?;
    let (cluster, images) = cluster::describe(&client).await?;
    say(&format!("Cluster: {} (Kubernetes {}, nodes: {})", cluster.server, cluster.version, cluster.nodes));
    let mut history = History::open(&args.history)?;
    let image = density.image.get_or_insert_with(|| images.choose(density.probe).into());
    let spec = density::pod_spec(image, density.probe);
    let batch = Batch { name: "pod", spec: &spec, pods: density.pods as usize, pace: density.pace(), timeout };
    let mut record = Record {
        version: history::VERSION,
        uuid: history::new_uuid()?,
        timestamp: jiff::Timestamp::now().round(jiff::Unit::Millisecond)?,
        workload: "node-density".into(),
        parameters: serde_json::to_value(&density)?,
        cluster,
        labels: args.labels.into_iter().collect(),
        passed: false,
        metrics: Default::default(),
    };

    // From here on a signal waits its turn, so that none can come between making the namespace and knowing of it.
    let mut interrupts = Interrupts::catch()?;
    let namespace = Namespace::create(&client, &record.uuid).await?;
    say(&format!("Creating {} pods in the namespace {}", batch.pods, namespace.name()));
    let outcome = interrupts.allow(measure(&namespace, &batch)).await.map(|report| {
        let report = report?;
        // A closed pipe must cost neither the record nor the clean-up.
        _ = writeln!(stdout(), "{report}");
        (record.passed, record.metrics) = (report.not_ready() == 0, report.metrics());
        history.append(&record)?;
        say(&format!("Recorded run {} in {}", record.uuid, args.history.display()));
        anyhow::Ok(if record.passed { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    });

    let cleaned = clean_up(&namespace, timeout, &mut interrupts).await;
    match (outcome.unwrap_or(Ok(INTERRUPTED.into())), cleaned) {
        (Err(first), Err(second)) => Err(anyhow!("{first:#}; then {second:#}")),
        (outcome, cleaned) => cleaned.and(outcome),
    }
}

async fn measure(namespace: &Namespace, batch: &Batch<'_>) -> Result<Report> {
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

/// Unlike `eprintln!`, this survives a terminal that has hung up.
fn say(line: &str) {
    _ = writeln!(stderr(), "{line}");
}

/// Ctrl-C, `kill` and a closed terminal.
struct Interrupts([Signal; 3]);

impl Interrupts {
    fn catch() -> Result<Self> {
        Ok(Self([signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?, signal(SignalKind::hangup())?]))
    }

    /// `None` if a signal came before `work` was done.
    async fn allow<T>(&mut self, work: impl Future<Output = T>) -> Option<T> {
        let [interrupt, terminate, hangup] = &mut self.0;
        tokio::select! {
            done = work => Some(done),
            _ = interrupt.recv() => None,
            _ = terminate.recv() => None,
            _ = hangup.recv() => None,
        }
    }
}
