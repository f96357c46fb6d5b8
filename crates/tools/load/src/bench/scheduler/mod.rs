//! Measures one scheduler in the sandbox that we are in, on pods that wait when it starts.

mod progress;
mod scene;

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use clap::value_parser;
use progress::Bindings;
pub(super) use scene::Page;
use scene::Scene;
use tokio::time::sleep;

use super::{
    Scheduler,
    figures::{Figures, Row},
    process::Process,
    sandbox,
};
use crate::load::{MAX_PODS, simulated::nodes::MAX_NODES};

#[derive(Debug, clap::Args)]
#[group(id = "scheduler-size")]
pub struct Size {
    /// Simulated nodes for the schedulers
    #[arg(long, value_name = "N", default_value_t = 500, value_parser = value_parser!(u32).range(1..=MAX_NODES))]
    pub nodes: u32,
    /// Pods that wait when a scheduler starts
    #[arg(long, value_name = "N", default_value_t = 10_000, value_parser = value_parser!(u32).range(1..=MAX_PODS))]
    pub pods: u32,
}

pub async fn measure(size: &Size, which: Scheduler) -> Result<Figures> {
    let began = Instant::now();
    let scene = Scene::set(size).await?;
    let bindings = Bindings::prepare(&scene).await?;
    let earlier_lines = sandbox::log("scheduler")?.lines().count();
    let others = [
        sandbox::part("apiserver")?,
        sandbox::part("etcd")?,
        Process(std::process::id().try_into()?),
    ];
    quiet(others[0]).await?;
    eprint!("set up in {} s, ", began.elapsed().as_secs());

    let before = cpu(others)?;
    let start = Instant::now();
    sandbox::start_part(
        "scheduler",
        if which == Scheduler::Ours {
            "ours"
        } else {
            "upstream"
        },
    )?;
    let run = async {
        let scheduler = sandbox::part("scheduler")?;
        let work = async {
            bindings.all().await;
            let bound = start.elapsed();
            let read = || Ok((start.elapsed(), scheduler.cpu()?, cpu(others)?));
            anyhow::Ok((
                bound,
                progress::at_last_event(&scene, read).await?,
                scheduler.peak_resident_mib()?,
            ))
        };
        tokio::select! {
            done = work => done,
            () = ended(scheduler) => bail!("the scheduler ended"),
            // A tenth of upstream's pace.
            () = sleep(Duration::from_secs(60) + Duration::from_millis(25) * size.pods) => bail!("time ran out"),
        }
    };
    let outcome = run.await;
    // Killed, so that it can write no event whose CPU time we haven't counted.
    sandbox::kill_part("scheduler")?;
    let log = sandbox::log("scheduler")?;
    let lines: Vec<_> = log.lines().skip(earlier_lines).collect();
    let (bound, (recorded, scheduler, after), memory) = outcome.with_context(|| {
        format!(
            "the scheduler's log ends:\n{}\nNot all was done",
            lines[lines.len().saturating_sub(10)..].join("\n")
        )
    })?;

    let per_pod = |time: Duration| time.as_secs_f64() * 1e6 / f64::from(size.pods);
    let [api_server, etcd, client] =
        std::array::from_fn(|index| per_pod(after[index] - before[index]));
    let (events, (least, most)) =
        tokio::try_join!(scene.scheduled_events(), scene.least_and_most())?;
    Ok(Figures::from([
        (Row::SchedulerCpu, per_pod(scheduler)),
        (Row::PeakMemory, memory),
        (Row::BindRate, f64::from(size.pods) / bound.as_secs_f64()),
        (Row::LogLines, lines.len() as f64),
        (Row::ApiServerCpu, api_server),
        (Row::EtcdCpu, etcd),
        (Row::ClientCpu, client),
        (Row::Events, events as f64),
        (Row::LastEvent, recorded.as_secs_f64()),
        (Row::LeastPods, least.into()),
        (Row::MostPods, most.into()),
    ]))
}

fn cpu([first, second, third]: [Process; 3]) -> Result<[Duration; 3]> {
    Ok([first.cpu()?, second.cpu()?, third.cpu()?])
}

/// Waits out what the API server still has to do after its start and the set-up, which no one
/// should pay for.
pub(super) async fn quiet(api_server: Process) -> Result<()> {
    const WINDOW: Duration = Duration::from_millis(500);
    for _ in 0..120 {
        let before = api_server.cpu()?;
        sleep(WINDOW).await;
        if api_server.cpu()? - before < WINDOW / 10 {
            return Ok(());
        }
    }
    bail!("the API server was still busy a minute after the set-up")
}

async fn ended(process: Process) {
    while process.cpu().is_ok() {
        sleep(Duration::from_secs(1)).await;
    }
}
