//! Measures one scheduler in the sandbox that we are in, on pods that are waiting when it starts.

mod fixture;
mod progress;

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use tokio::time::sleep;

use self::fixture::Fixture;
use self::progress::Bindings;
use crate::args::{Program, SchedulerLoad};
use crate::figures::{Figure, Figures};
use crate::process::Process;
use crate::sandbox;

/// The time limit is a minute and this much for each pod, which is a tenth of upstream's pace.
const TIMEOUT_PER_POD: Duration = Duration::from_millis(25);
const LOG_LINES_SHOWN: usize = 10;

/// Something for each of the other processes that work while the scheduler does.
#[derive(Clone, Copy)]
struct Others<T> {
    api_server: T,
    etcd: T,
    /// This process.
    client: T,
}

impl Others<Process> {
    fn cpu(self) -> Result<Others<Duration>> {
        Ok(Others {
            api_server: self.api_server.cpu()?,
            etcd: self.etcd.cpu()?,
            client: self.client.cpu()?,
        })
    }
}

/// The clock and the CPU times at one moment of the run.
struct Reading {
    elapsed: Duration,
    scheduler_cpu: Duration,
    others_cpu: Others<Duration>,
}

struct Outcome {
    all_bound_after: Duration,
    at_last_event: Reading,
    peak_memory_mib: f64,
}

pub async fn measure(load: &SchedulerLoad, program: Program) -> Result<Figures> {
    let began = Instant::now();
    let fixture = Fixture::set_up(load).await?;
    let bindings = Bindings::prepare(&fixture).await?;
    let earlier_lines = sandbox::log("scheduler")?.lines().count();
    let others = Others {
        api_server: sandbox::part("apiserver")?,
        etcd: sandbox::part("etcd")?,
        client: Process(std::process::id().try_into()?),
    };
    sandbox::wait_until_idle(others.api_server).await?;
    eprint!("set up in {} s, ", began.elapsed().as_secs());

    let before = others.cpu()?;
    let start = Instant::now();
    sandbox::start_part("scheduler", program)?;
    let outcome = wait_for_scheduler(&fixture, bindings, others, start).await;
    // It is killed, so that it can write no event whose CPU time we haven't counted.
    sandbox::kill_part("scheduler")?;
    let log = sandbox::log("scheduler")?;
    let lines: Vec<_> = log.lines().skip(earlier_lines).collect();
    let outcome = outcome.with_context(|| {
        let tail = lines[lines.len().saturating_sub(LOG_LINES_SHOWN)..].join("\n");
        format!("the scheduler's log ends:\n{tail}\nNot all was done")
    })?;

    let pods = f64::from(load.pods);
    let micros_per_pod = |time: Duration| time.as_secs_f64() * 1e6 / pods;
    let Reading {
        elapsed,
        scheduler_cpu,
        others_cpu: after,
    } = outcome.at_last_event;
    let (events, pods_per_node) =
        tokio::try_join!(fixture.scheduled_events(), fixture.pods_per_node())?;
    Ok(Figures::from([
        (Figure::SchedulerCpu, micros_per_pod(scheduler_cpu)),
        (Figure::PeakMemory, outcome.peak_memory_mib),
        (
            Figure::BindRate,
            pods / outcome.all_bound_after.as_secs_f64(),
        ),
        (Figure::LogLines, lines.len() as f64),
        (
            Figure::ApiServerCpu,
            micros_per_pod(after.api_server - before.api_server),
        ),
        (Figure::EtcdCpu, micros_per_pod(after.etcd - before.etcd)),
        (
            Figure::ClientCpu,
            micros_per_pod(after.client - before.client),
        ),
        (Figure::Events, events as f64),
        (Figure::LastEvent, elapsed.as_secs_f64()),
        (Figure::LeastPods, f64::from(*pods_per_node.start())),
        (Figure::MostPods, f64::from(*pods_per_node.end())),
    ]))
}

/// Waits until the scheduler has bound every pod and written its last event.
async fn wait_for_scheduler(
    fixture: &Fixture,
    bindings: Bindings,
    others: Others<Process>,
    start: Instant,
) -> Result<Outcome> {
    let scheduler = sandbox::part("scheduler")?;
    let read = || {
        Ok(Reading {
            elapsed: start.elapsed(),
            scheduler_cpu: scheduler.cpu()?,
            others_cpu: others.cpu()?,
        })
    };
    let finished = async {
        bindings.wait_for_all().await;
        Ok(Outcome {
            all_bound_after: start.elapsed(),
            at_last_event: progress::read_at_last_event(fixture, read).await?,
            peak_memory_mib: scheduler.peak_resident_mib()?,
        })
    };
    let timeout = Duration::from_secs(60) + TIMEOUT_PER_POD * fixture.pods;
    tokio::select! {
        outcome = finished => outcome,
        () = exited(scheduler) => bail!("the scheduler ended"),
        () = sleep(timeout) => bail!("time ran out"),
    }
}

async fn exited(process: Process) {
    while process.cpu().is_ok() {
        sleep(Duration::from_secs(1)).await;
    }
}
