//! Measures the time from the command that starts a sandbox to its first Ready pod.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result};
use plimsoll_load::batch::Pace;
use plimsoll_load::pod_spec::{Images, pod_spec};
use plimsoll_load::quantiles::Quantiles;
use plimsoll_load::run_id::new_uuid;

use crate::figures::{Comparison, Figure, Figures};
use crate::{agent, sandbox};

const STARTS: usize = 5;
const UPSTREAM_PARTS: &str = "node,scheduler,controllers";

/// Starts several sandboxes of each kind, and returns the median times. `run` gets a name and the
/// parts that upstream's programs play. It starts a sandbox, and runs [`measure`] there.
pub fn compare(run: impl Fn(&str, Option<&str>) -> Result<Figures>) -> Result<Comparison> {
    let time = |name: String, upstream_parts| {
        let began = now()?;
        let figures = run(&name, upstream_parts)?;
        let ready = figures.get(&Figure::FirstPod).context("no time")?;
        Duration::try_from_secs_f64(ready - began).context("the clock was set back")
    };
    let mut ours = Vec::new();
    let mut upstream = Vec::new();
    // The two kinds alternate, so that a slow spell of the machine affects both.
    for number in 1..=STARTS {
        ours.push(time(format!("start-ours-{number}"), None)?);
        upstream.push(time(
            format!("start-upstream-{number}"),
            Some(UPSTREAM_PARTS),
        )?);
    }
    Ok(Comparison {
        ours: median(ours),
        upstream: median(upstream),
    })
}

fn median(times: Vec<Duration>) -> Figures {
    Figures::from_iter(Quantiles::of(times).map(|all| (Figure::FirstPod, all.p50 / 1000.0)))
}

/// Starts a pod in the sandbox that we are in. The figure is the wall-clock time at which it was
/// Ready, from which the process outside subtracts the sandbox's start.
pub async fn measure() -> Result<Figures> {
    let namespace = sandbox::create_namespace(&new_uuid()?).await?;
    let spec = pod_spec(Images::SANDBOX.pause, false);
    agent::start_pods(&namespace, "first", &spec, 1, Pace::ALL_AT_ONCE).await?;
    Ok(Figures::from([(Figure::FirstPod, now()?)]))
}

/// In seconds since 1970.
fn now() -> Result<f64> {
    Ok(SystemTime::now().duration_since(UNIX_EPOCH)?.as_secs_f64())
}
