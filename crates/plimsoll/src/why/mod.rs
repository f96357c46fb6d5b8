//! `plimsoll why`, which says what keeps a pod from being Ready. `unbound.rs` explains a pod that
//! has no node, and `bound.rs` one that has.

mod bound;
mod objects;
mod unbound;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use clap::builder::NonEmptyStringValueParser;
use jiff::Timestamp;
use plimsoll_api::{Client, ClientOptions, escape};
use serde::Deserialize;
use serde_json::Value;

use self::bound::NodeLookup;
use self::objects::{EventList, Pod};
use crate::command::{print, printable, run_async};

/// Say why a pod isn't Ready
#[derive(Debug, clap::Args)]
pub struct Args {
    /// NAME, pod/NAME or NAMESPACE/NAME
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    pod: String,
    /// [default: the kubeconfig's]
    #[arg(short, long, value_parser = NonEmptyStringValueParser::new())]
    namespace: Option<String>,
    /// The cluster to look at [default: as kubectl finds it]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
}

pub fn run(args: Args) -> ExitCode {
    run_async("why", async {
        let lines = explain(args).await?;
        let text: String = lines.iter().map(|line| printable(line) + "\n").collect();
        Ok(print(&text)?)
    })
}

async fn explain(args: Args) -> anyhow::Result<Vec<String>> {
    let client = Client::connect(args.kubeconfig.as_deref(), ClientOptions::default()).await?;
    let (namespace, name) = match args.pod.split_once('/') {
        Some(("pod" | "pods" | "po", name)) => (args.namespace, name),
        Some((namespace, name)) => (Some(namespace.into()), name),
        None => (args.namespace, &*args.pod),
    };
    let namespace = namespace.or_else(|| client.namespace());
    let namespace = namespace.as_deref().unwrap_or("default");
    let namespace_path = format!("/api/v1/namespaces/{}", escape(namespace));

    let pod_path = format!("{namespace_path}/pods/{}", escape(name));
    let json: Option<Value> = client.get_opt(&pod_path).await?;
    // With an empty name, the answer is the list of pods.
    let json = json
        .filter(|json| json["kind"] == "Pod")
        .with_context(|| format!("there is no pod {name:?} in the namespace {namespace:?}"))?;
    let pod = Pod::deserialize(&json)?;
    let full_name = format!("{namespace}/{name}");
    if pod.spec.node_name.is_empty() {
        return Ok(unbound::explain(&client, &full_name, &pod, &json).await);
    }

    // The events and the node only add to the answer, and not every user may read them.
    let uid = escape(&pod.metadata.uid);
    let events_path = format!("{namespace_path}/events?fieldSelector=involvedObject.uid%3D{uid}");
    let events: EventList = client.get(&events_path).await.unwrap_or_default();
    let node_path = format!("/api/v1/nodes/{}", escape(&pod.spec.node_name));
    let node = match client.get_opt(&node_path).await {
        Ok(Some(node)) => NodeLookup::Found(node),
        Ok(None) => NodeLookup::Missing,
        Err(_) => NodeLookup::Unreadable,
    };
    Ok(bound::explain(
        &full_name,
        &pod,
        &node,
        &events.items,
        Timestamp::now(),
    ))
}
