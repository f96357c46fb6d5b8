//! The agent's CPU while it is scraped as a monitored node is.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use plimsoll_api::{Client, escape};
use serde_json::Value;
use tokio::time::{Instant, sleep_until};

use super::process::Process;

const PERIOD: Duration = Duration::from_secs(15);
/// Each with whether it must name every pod.
const PATHS: [(&str, bool); 5] = [
    ("metrics/cadvisor", true),
    ("metrics/resource", true),
    ("metrics/probes", false),
    ("metrics", false),
    ("stats/summary", true),
];

/// Over the whole periods that cover `window`, with the `pods` of `path` on the node.
pub async fn millicores(
    client: &Client,
    agent: Process,
    path: &str,
    window: Duration,
) -> Result<f64> {
    let list: Value = client.get(path).await?;
    let pods = list["items"].as_array().context("no pods")?;
    let names: Vec<_> = pods
        .iter()
        .map(|pod| pod["metadata"]["name"].to_string())
        .collect();
    let node = pods
        .first()
        .and_then(|pod| pod["spec"]["nodeName"].as_str())
        .context("no pod is on a node")?;
    let scrape = async |(path, names_pods): (&str, bool)| {
        let text = client
            .get_text(&format!("/api/v1/nodes/{}/proxy/{path}", escape(node)))
            .await;
        let text = text.with_context(|| format!("can't scrape /{path}"))?;
        // An agent that left pods out would look cheap.
        let missing = names
            .iter()
            .filter(|name| names_pods && !text.contains(name.as_str()))
            .count();
        ensure!(
            missing == 0,
            "/{path} left out {missing} of {} pods",
            names.len()
        );
        Ok(())
    };
    // Not counted: it opens the connection, and pays for whatever an agent does only once.
    for path in PATHS {
        scrape(path).await?;
    }
    let step = PERIOD / PATHS.len() as u32;
    let scrapes = window.as_secs().div_ceil(PERIOD.as_secs()) as usize * PATHS.len();
    let mut due = Instant::now() + step;
    sleep_until(due).await;
    let (start, before) = (Instant::now(), agent.cpu()?);
    for path in PATHS.into_iter().cycle().take(scrapes) {
        scrape(path).await?;
        due += step;
        sleep_until(due).await;
    }
    Ok((agent.cpu()? - before).div_duration_f64(start.elapsed()) * 1000.0)
}
