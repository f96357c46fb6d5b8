//! Measures the agent's CPU while its metrics are scraped, as they are on a monitored node.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use plimsoll_api::escape;
use plimsoll_load::namespace::Namespace;
use serde_json::Value;
use tokio::time::{Instant, sleep_until};

use crate::list::list;
use crate::process::Process;

const SCRAPE_INTERVAL: Duration = Duration::from_secs(15);

#[derive(Clone, Copy)]
struct Page {
    path: &'static str,
    /// Whether the page must name every pod. An agent that left pods out would look cheap.
    names_pods: bool,
}

const PAGES: [Page; 5] = [
    Page {
        path: "metrics/cadvisor",
        names_pods: true,
    },
    Page {
        path: "metrics/resource",
        names_pods: true,
    },
    Page {
        path: "metrics/probes",
        names_pods: false,
    },
    Page {
        path: "metrics",
        names_pods: false,
    },
    Page {
        path: "stats/summary",
        names_pods: true,
    },
];

/// Scrapes the node of the namespace's pods for as many whole intervals as cover `window`, and
/// returns the agent's mean CPU.
pub async fn millicores(namespace: &Namespace, agent: Process, window: Duration) -> Result<f64> {
    let client = namespace.client();
    let pods = list::<Value>(client, &namespace.pods_path(), "").await?;
    // With its quotes, one name can't be found inside another.
    let quoted_names: Vec<_> = pods
        .iter()
        .map(|pod| pod["metadata"]["name"].to_string())
        .collect();
    let node = pods
        .first()
        .and_then(|pod| pod["spec"]["nodeName"].as_str());
    let proxy = format!(
        "/api/v1/nodes/{}/proxy",
        escape(node.context("no pod is on a node")?)
    );

    let scrape = async |Page { path, names_pods }| {
        let text = client.get_text(&format!("{proxy}/{path}")).await;
        let text = text.with_context(|| format!("can't scrape /{path}"))?;
        if names_pods {
            let missing = quoted_names
                .iter()
                .filter(|name| !text.contains(*name))
                .count();
            ensure!(
                missing == 0,
                "/{path} left out {missing} of {} pods",
                pods.len()
            );
        }
        Ok(())
    };
    // The first round isn't counted. It opens the connection, and triggers whatever an agent does
    // only once.
    for page in PAGES {
        scrape(page).await?;
    }

    let step = SCRAPE_INTERVAL / PAGES.len() as u32;
    let intervals = window.as_secs().div_ceil(SCRAPE_INTERVAL.as_secs());
    let mut due = Instant::now() + step;
    sleep_until(due).await;
    let start = Instant::now();
    let cpu_before = agent.cpu()?;
    for page in (0..intervals).flat_map(|_| PAGES) {
        scrape(page).await?;
        due += step;
        sleep_until(due).await;
    }
    Ok((agent.cpu()? - cpu_before).div_duration_f64(start.elapsed()) * 1000.0)
}
