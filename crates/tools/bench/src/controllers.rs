//! Measures one controller manager in the sandbox that we are in, on Deployments that are waiting
//! when it starts.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use futures::{StreamExt, TryStreamExt, stream};
use plimsoll_api::{Client, Watch, WatchEvent};
use plimsoll_load::cluster;
use plimsoll_load::pod_spec::pod_spec;
use plimsoll_load::run_id::new_uuid;
use plimsoll_load::simulated::{SimulatedNodes, Simulation};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use crate::args::Program;
use crate::figures::{Figure, Figures};
use crate::{list, sandbox};

const REPLICAS: u32 = 5;
const PODS_PER_NODE: u32 = 100;
const CREATES_IN_FLIGHT: usize = 32;
const STALL_TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Deserialize)]
struct Deployment {
    metadata: Metadata,
    status: Status,
}

#[derive(Deserialize)]
struct Metadata {
    name: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Status {
    available_replicas: Option<u32>,
}

pub async fn measure(deployments: u32, program: Program) -> Result<Figures> {
    let run = new_uuid()?;
    let namespace = sandbox::create_namespace(&run).await?;
    let client = namespace.client();
    let (cluster, images) = cluster::describe(client).await?;
    for part in ["controllers", "node", "proxy", "dns"] {
        sandbox::kill_part(part)?;
    }
    sandbox::delete_node(client).await?;
    let nodes = SimulatedNodes {
        client: client.clone(),
        run,
        count: (deployments * REPLICAS).div_ceil(PODS_PER_NODE),
        version: cluster.version,
        tainted: false,
    };
    let mut simulation = Simulation::new(nodes.clone());
    nodes.add(std::future::pending()).await?;

    let path = format!("/apis/apps/v1/namespaces/{}/deployments", namespace.name());
    let mut spec = pod_spec(images.pause, false);
    nodes.assign(&mut spec);
    create_deployments(client, &path, &spec, deployments).await?;
    let mut watch = client.watch::<Deployment>(&path);
    let api_server = sandbox::part("apiserver")?;
    watch.try_next().await?;
    sandbox::wait_until_idle(api_server).await?;

    let api_cpu_before = api_server.cpu()?;
    let start = Instant::now();
    sandbox::start_part("controllers", program)?;
    let manager = sandbox::part("controllers")?;
    tokio::select! {
        result = wait_until_available(&mut watch, deployments) => result?,
        error = simulation.failure() => return Err(error),
    }
    let elapsed = start.elapsed();
    // Work that a controller puts off, such as events, counts too.
    sandbox::wait_until_idle(api_server).await?;
    let mut figures = Figures::from([
        (Figure::ControllersCpu, manager.cpu()?.as_secs_f64()),
        (
            Figure::ApiServerTotal,
            (api_server.cpu()? - api_cpu_before).as_secs_f64(),
        ),
        (Figure::ControllersMemory, manager.peak_resident_mib()?),
        (Figure::AllAvailable, elapsed.as_secs_f64()),
    ]);
    let events = format!("/api/v1/namespaces/{}/events", namespace.name());
    figures.insert(
        Figure::AllEvents,
        list::count(client, &events).await? as f64,
    );
    Ok(figures)
}

async fn create_deployments(client: &Client, path: &str, spec: &Value, count: u32) -> Result<()> {
    let create = async |index: u32| {
        let name = format!("app-{index}");
        let deployment = json!({
            "metadata": {"name": name},
            "spec": {
                "replicas": REPLICAS,
                "selector": {"matchLabels": {"app": name}},
                "template": {"metadata": {"labels": {"app": name}}, "spec": spec},
            },
        });
        client.post::<IgnoredAny>(path, &deployment).await.map(drop)
    };
    stream::iter(0..count)
        .map(Ok)
        .try_for_each_concurrent(CREATES_IN_FLIGHT, create)
        .await
        .context("can't create a Deployment")
}

async fn wait_until_available(watch: &mut Watch<Deployment>, deployments: u32) -> Result<()> {
    let mut available = HashSet::new();
    while available.len() < deployments as usize {
        let changed = match tokio::time::timeout(STALL_TIMEOUT, watch.next()).await {
            Ok(WatchEvent::Listed(all)) => all,
            Ok(WatchEvent::Changed(one)) => vec![one],
            Ok(WatchEvent::Deleted(one)) => bail!("{} was deleted", one.metadata.name),
            Err(_) => bail!("nothing changed for two minutes"),
        };
        for deployment in changed {
            if deployment.status.available_replicas == Some(REPLICAS) {
                available.insert(deployment.metadata.name);
            }
        }
    }
    Ok(())
}
