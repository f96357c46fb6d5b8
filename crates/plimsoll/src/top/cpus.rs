//! `plimsoll top cpus`, which draws a map of each node's CPUs from what its agent has published on
//! the Node.

use std::io;

use anyhow::bail;
use plimsoll_api::Client;
use plimsoll_metrics_api::objects::{ListQuery, Node};
use plimsoll_model::CpuSet;
use plimsoll_topology::{ContainerAllocation, NodeAllocations};
use serde_json::{Value, json};

use super::args::{Args, Format};
use super::terminal::{Style, Terminal, write_lines};
use crate::command::printable;

/// How the map is drawn when standard output is no terminal.
const PIPE: Terminal = Terminal {
    width: 100,
    height: None,
    colour: false,
    unicode: false,
};
/// The symbols for pinned containers. `R` is for reserved CPUs, and further containers share `#`.
const CONTAINER_SYMBOLS: &str = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQSTUVWXYZ";

pub async fn show(client: &Client, args: &Args, name: Option<String>) -> anyhow::Result<()> {
    let query = ListQuery {
        name,
        label_selector: args.selector.clone().unwrap_or_default(),
        ..ListQuery::default()
    };
    let nodes = query.nodes(client).await?;
    if let Some(name) = &query.name
        && nodes.is_empty()
    {
        bail!("there is no node {name}");
    }
    write(args, &nodes, &[])?;
    if !args.watch {
        return Ok(());
    }
    loop {
        tokio::time::sleep(args.interval()).await;
        match query.nodes(client).await {
            Ok(nodes) => write(args, &nodes, &[])?,
            Err(error) => write(args, &[], &[error.to_string()])?,
        }
    }
}

fn write(args: &Args, nodes: &[Node], notes: &[String]) -> io::Result<()> {
    if args.output == Format::Json {
        return super::json::write(nodes.iter().map(as_json).collect(), notes, args.watch);
    }
    let terminal = Terminal::detect();
    let mut lines: Vec<_> = nodes
        .iter()
        .flat_map(|node| draw(node, terminal.unwrap_or(PIPE)))
        .collect();
    lines.extend(notes.iter().map(|note| printable(note)));
    if args.watch && terminal.is_none() {
        lines.push(String::new());
    }
    write_lines(&lines, args.watch && terminal.is_some())
}

/// The node's allocations, if it has the static CPU policy.
fn cpu_allocations(node: &Node) -> Option<NodeAllocations> {
    node.allocations().filter(|it| it.policy.static_cpus)
}

/// The containers that have exclusive CPUs, each with its pod's name, from the lowest CPU up. Init
/// containers come last, since other containers reuse their CPUs.
fn pinned_containers(allocations: &NodeAllocations) -> Vec<(&str, &ContainerAllocation)> {
    let mut pinned = Vec::new();
    for pod in allocations.pods.values() {
        let containers = pod.containers.iter().filter(|it| it.has("cpu"));
        pinned.extend(containers.map(|container| (pod.name.as_str(), container)));
    }
    pinned.sort_by_key(|(_, container)| (container.is_init, container.cpus.first()));
    pinned
}

fn as_json(node: &Node) -> Value {
    let Some(allocations) = cpu_allocations(node) else {
        return json!({"node": node.metadata.name, "pins": false});
    };
    let pinned: Vec<_> = pinned_containers(&allocations)
        .into_iter()
        .map(|(pod, it)| json!({"pod": pod, "container": it.container, "cpus": it.cpus}))
        .collect();
    let free = allocations.free_cpus();
    let numa_nodes = allocations.machine.numa_nodes.iter();
    let numa_nodes: Vec<_> = numa_nodes
        .map(|(id, it)| json!({"number": id, "cpus": it.cpus, "free": &it.cpus & &free}))
        .collect();
    json!({
        "node": node.metadata.name,
        "pins": true,
        "reserved": allocations.policy.reserved_cpus,
        "shared": allocations.shared_cpus(),
        "pinned": pinned,
        "numaNodes": numa_nodes,
    })
}

/// A set of CPUs with one use, and the symbol that stands for them on the map.
struct LegendEntry {
    /// It is already painted.
    symbol: String,
    cpus: CpuSet,
    label: String,
}

/// A CPU that is in several entries is drawn with the symbol of the first.
fn legend(allocations: &NodeAllocations, terminal: Terminal) -> Vec<LegendEntry> {
    let mut entries = vec![LegendEntry {
        symbol: terminal.paint(Style::Dim, "R"),
        cpus: allocations.policy.reserved_cpus.clone(),
        label: "reserved".into(),
    }];
    let symbols = CONTAINER_SYMBOLS.chars().chain(std::iter::repeat('#'));
    for (symbol, (pod, container)) in symbols.zip(pinned_containers(allocations)) {
        entries.push(LegendEntry {
            symbol: terminal.paint(Style::Yellow, &symbol.to_string()),
            cpus: container.cpus.clone(),
            label: printable(&format!("{pod} {}", container.container)),
        });
    }
    entries.push(LegendEntry {
        symbol: ".".into(),
        cpus: allocations.shared_cpus(),
        label: "shared".into(),
    });
    entries
}

fn draw(node: &Node, terminal: Terminal) -> Vec<String> {
    let title = terminal.paint(Style::Bold, &printable(&node.metadata.name));
    let Some(allocations) = cpu_allocations(node) else {
        return vec![format!("{title}  Plimsoll pins no CPUs here")];
    };
    let machine = &allocations.machine;
    let legend = legend(&allocations, terminal);
    let symbol_of = |cpu| {
        let entry = legend.iter().find(|entry| entry.cpus.contains(cpu));
        entry.map_or(" ", |entry| &entry.symbol)
    };
    let cores_per_line = terminal.width.saturating_sub(4) / (machine.threads_per_core() + 1);
    let free = allocations.free_cpus();

    let mut lines = vec![format!("{title}  {}", allocations.policy)];
    for (id, numa_node) in &machine.numa_nodes {
        let cpus = &numa_node.cpus;
        if cpus.is_empty() {
            continue;
        }
        lines.push(format!(
            "  NUMA {id}: CPUs {cpus}, {} free to pin",
            cpus.overlap(&free)
        ));
        let cores = machine.cores.iter().filter(|core| core.intersects(cpus));
        let cores: Vec<String> = cores
            .map(|core| core.iter().map(symbol_of).collect())
            .collect();
        for line in cores.chunks(cores_per_line.max(1)) {
            lines.push(format!("    {}", line.join(" ")));
        }
    }
    let widths = legend.iter().map(|entry| entry.cpus.to_string().len());
    let width = widths.max().unwrap_or_default();
    for LegendEntry {
        symbol,
        cpus,
        label,
    } in &legend
    {
        lines.push(format!("  {symbol}  {cpus:width$}  {label}"));
    }
    lines
}
