//! Measures a sandbox from its command to a first Ready pod.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result};
use plimsoll_api::{Client, ClientOptions};

use super::agent;
use super::figures::{Figures, Row};
use crate::history::new_uuid;
use crate::load::{
    batch::Pace,
    density::{Images, pod_spec},
    namespace::Namespace,
};
use crate::quantiles::Quantiles;

const STARTS: usize = 5;
const UPSTREAM: &str = "node,scheduler,controllers";

/// Ours and upstream's. `run` starts a sandbox with those parts of upstream's, and runs [`inside`]
/// there.
pub fn compare(run: impl Fn(&str, Option<&str>) -> Result<Figures>) -> Result<[Figures; 2]> {
    let mut samples = [Vec::new(), Vec::new()];
    // In turns, so that a slow spell of the machine falls on both.
    for number in 1..=STARTS {
        for (times, (name, upstream)) in samples
            .iter_mut()
            .zip([("ours", None), ("upstream", Some(UPSTREAM))])
        {
            let began = now()?;
            let ready = run(&format!("start-{name}-{number}"), upstream)?
                .remove(&Row::FirstPod)
                .context("no time")?;
            times.push(
                Duration::try_from_secs_f64(ready - began).context("the clock was set back")?,
            );
        }
    }
    Ok(samples.map(|times| {
        Quantiles::of(times)
            .map(|all| (Row::FirstPod, all.p50 / 1000.0))
            .into_iter()
            .collect()
    }))
}

/// Starts a pod, and gives the time of day at which it was Ready.
pub async fn inside() -> Result<Figures> {
    let client = Client::connect(None, ClientOptions::default()).await?;
    let namespace = Namespace::create(&client, &new_uuid()?).await?;
    namespace.accepts_pods().await?;
    agent::start(
        &namespace,
        "first",
        &pod_spec(Images::SANDBOX.pause, false),
        1,
        Pace::ALL_AT_ONCE,
    )
    .await?;
    Ok(Figures::from([(Row::FirstPod, now()?)]))
}

fn now() -> Result<f64> {
    Ok(SystemTime::now().duration_since(UNIX_EPOCH)?.as_secs_f64())
}
