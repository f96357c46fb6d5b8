//! Measures one controller manager in the sandbox that we are in, on Deployments that wait when it
//! starts.

use std::collections::HashSet;
use std::future::pending;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use futures::{StreamExt, TryStreamExt, stream};
use plimsoll_api::{Client, ClientOptions, WatchEvent};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;

use super::figures::{Figures, Row};
use super::sandbox;
use super::scheduler::{Page, quiet};
use crate::history::new_uuid;
use crate::load::simulated::{Simulation, nodes::Nodes};
use crate::load::{cluster, density::pod_spec, namespace::Namespace};

const REPLICAS: u32 = 5;
const PODS_PER_NODE: u32 = 100;

#[derive(Deserialize)]
struct Deployment {
    metadata: Name,
    status: Status,
}

#[derive(Deserialize)]
struct Name {
    name: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Status {
    available_replicas: Option<u32>,
}

/// `program` is `ours` or `upstream`.
pub async fn measure(deployments: u32, program: &str) -> Result<Figures> {
    let (client, run) = (
        Client::connect(None, ClientOptions::default()).await?,
        new_uuid()?,
    );
    let ((cluster, images), namespace) = (
        cluster::describe(&client).await?,
        Namespace::create(&client, &run).await?,
    );
    namespace.accepts_pods().await?;
    ["controllers", "node", "proxy", "dns"]
        .into_iter()
        .try_for_each(sandbox::kill_part)?;
    client
        .delete("/api/v1/nodes", &json!({}))
        .await
        .context("can't delete the sandbox's node")?;
    let count = (deployments * REPLICAS).div_ceil(PODS_PER_NODE);
    let nodes = Nodes {
        client: client.clone(),
        run,
        count,
        version: cluster.version,
        tainted: false,
    };
    let mut simulation = Simulation::new(nodes.clone());
    nodes.add(pending()).await?;
    let path = format!("/apis/apps/v1/namespaces/{}/deployments", namespace.name());
    let mut spec = pod_spec(images.pause, false);
    nodes.attract(&mut spec);
    let create = async |index: u32| {
        let labels = json!({"app": format!("app-{index}")});
        let template = json!({"metadata": {"labels": labels}, "spec": spec});
        let spec = json!({"replicas": REPLICAS, "selector": {"matchLabels": labels}, "template": template});
        client
            .post::<IgnoredAny>(
                &path,
                &json!({"metadata": {"name": labels["app"]}, "spec": spec}),
            )
            .await
            .map(drop)
    };
    stream::iter(0..deployments)
        .map(Ok)
        .try_for_each_concurrent(32, create)
        .await
        .context("can't create a Deployment")?;
    let (mut watch, api_server) = (
        client.watch::<Deployment>(&path),
        sandbox::part("apiserver")?,
    );
    watch.try_next().await?;
    quiet(api_server).await?;

    let (before, start) = (api_server.cpu()?, Instant::now());
    sandbox::start_part("controllers", program)?;
    let (manager, mut available) = (sandbox::part("controllers")?, HashSet::new());
    while available.len() < deployments as usize {
        let changed = tokio::select! {
            event = watch.next() => match event {
                WatchEvent::Listed(all) => all,
                WatchEvent::Changed(one) => vec![one],
                WatchEvent::Deleted(one) => bail!("{} was deleted", one.metadata.name),
            },
            error = simulation.failure() => return Err(error),
            () = tokio::time::sleep(Duration::from_secs(120)) => bail!("nothing changed for two minutes"),
        };
        available.extend(
            changed
                .into_iter()
                .filter(|it| it.status.available_replicas == Some(REPLICAS))
                .map(|it| it.metadata.name),
        );
    }
    let took = start.elapsed();
    // What either puts off, such as events, is counted too.
    quiet(api_server).await?;
    let (cpu, served, memory) = (
        manager.cpu()?,
        api_server.cpu()? - before,
        manager.peak_resident_mib()?,
    );
    let total = async |plural| {
        let page: Page<IgnoredAny> = client
            .get(&format!(
                "/api/v1/namespaces/{}/{plural}?limit=1",
                namespace.name()
            ))
            .await?;
        anyhow::Ok((page.items.len() + page.metadata.remaining_item_count) as f64)
    };
    Ok(Figures::from([
        (Row::ControllersCpu, cpu.as_secs_f64()),
        (Row::ControllersMemory, memory),
        (Row::AllAvailable, took.as_secs_f64()),
        (Row::ApiServerTotal, served.as_secs_f64()),
        (Row::AllEvents, total("events").await?),
    ]))
}
