//! `plimsoll top cpus`: a map of each node's CPUs, from what its agent has published.

use std::time::Duration;

use plimsoll_api::Client;
use plimsoll_model::CpuSet;
use plimsoll_topology::NodeAllocations;
use serde_json::{Value, json};

use super::args::{Args, Format};
use super::bar::{BOLD, DIM, YELLOW};
use super::table::Terminal;
use super::{Error, printable, terminal, write_json, write_screen};
use crate::objects::Selection;

const PLAIN: Terminal = Terminal {
    width: 100,
    height: None,
    colour: false,
    unicode: false,
};
/// For the pinned containers in turn. Any beyond these share `#`.
const MARKS: &str = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQSTUVWXYZ";

pub async fn show(client: &Client, args: &Args, name: Option<String>) -> Result<(), Error> {
    let selection = Selection {
        name,
        labels: args.selector.clone().unwrap_or_default(),
        ..Selection::default()
    };
    let (mut nodes, mut notes) = (selection.nodes(client).await?, Vec::new());
    if let Some(name) = selection.name.as_ref().filter(|_| nodes.is_empty()) {
        return Err(Error::NotFound(format!("node {name}")));
    }
    loop {
        let ledgers = nodes.iter().map(|node| {
            (
                &*node.metadata.name,
                node.ledger().filter(|it| it.policy.static_cpus),
            )
        });
        if args.output == Format::Json {
            write_json(
                args,
                ledgers
                    .map(|(name, ledger)| item(name, ledger.as_ref()))
                    .collect(),
                &notes,
            )?;
        } else {
            let screen = terminal();
            let maps = ledgers
                .flat_map(|(name, ledger)| draw(name, ledger.as_ref(), screen.unwrap_or(PLAIN)));
            let mut lines: Vec<_> = maps
                .chain(notes.iter().map(|note| printable(note)))
                .collect();
            lines.extend((args.watch && screen.is_none()).then(String::new));
            write_screen(&lines, args.watch && screen.is_some())?;
        }
        if !args.watch {
            return Ok(());
        }
        tokio::time::sleep(Duration::from_secs(args.interval.into())).await;
        (nodes, notes) = selection.nodes(client).await.map_or_else(
            |error| (Vec::new(), vec![error.to_string()]),
            |it| (it, Vec::new()),
        );
    }
}

/// The pod, the container and its CPUs, from the lowest CPU up. Init containers come last, as
/// others reuse theirs.
fn pinned(ledger: &NodeAllocations) -> Vec<(&str, &str, &CpuSet)> {
    let mut all = Vec::from_iter(
        ledger
            .pods
            .values()
            .flat_map(|pod| pod.containers.iter().map(|grant| (&pod.name, grant))),
    );
    all.retain(|(_, grant)| grant.has("cpu"));
    all.sort_by_key(|(_, grant)| (grant.is_init, grant.cpus.first()));
    all.into_iter()
        .map(|(pod, grant)| (&**pod, &*grant.container, &grant.cpus))
        .collect()
}

fn item(node: &str, ledger: Option<&NodeAllocations>) -> Value {
    let Some(ledger) = ledger else {
        return json!({"node": node, "pins": false});
    };
    let pinned = pinned(ledger)
        .into_iter()
        .map(|(pod, container, cpus)| json!({"pod": pod, "container": container, "cpus": cpus}));
    let zones = ledger.machine.numa_nodes.iter();
    let zones =
        zones.map(|(number, zone)| json!({"number": number, "cpus": zone.cpus, "free": &zone.cpus & &ledger.free_cpus()}));
    let (reserved, shared) = (&ledger.policy.reserved_cpus, ledger.shared_cpus());
    json!({"node": node, "pins": true, "reserved": reserved, "shared": shared, "pinned": Vec::from_iter(pinned), "numaNodes": Vec::from_iter(zones)})
}

fn draw(node: &str, ledger: Option<&NodeAllocations>, screen: Terminal) -> Vec<String> {
    let title = screen.paint(BOLD, &printable(node));
    let Some(ledger) = ledger else {
        return vec![format!("{title}  Plimsoll pins no CPUs here")];
    };
    let marks = MARKS.chars().chain(std::iter::repeat('#'));
    let mut uses = vec![(
        'R',
        DIM,
        ledger.policy.reserved_cpus.clone(),
        "reserved".into(),
    )];
    uses.extend(
        marks
            .zip(pinned(ledger))
            .map(|(mark, (pod, name, cpus))| (mark, YELLOW, cpus.clone(), format!("{pod} {name}"))),
    );
    uses.push(('.', "", ledger.shared_cpus(), "shared".into()));
    let cell = |cpu| {
        uses.iter()
            .find(|it| it.2.contains(cpu))
            .map_or(" ".into(), |it| screen.paint(it.1, &it.0.to_string()))
    };

    let mut lines = vec![format!("{title}  {}", ledger.policy)];
    let (threads, free) = (ledger.machine.threads_per_core(), ledger.free_cpus());
    for (number, zone) in ledger
        .machine
        .numa_nodes
        .iter()
        .filter(|(_, zone)| !zone.cpus.is_empty())
    {
        lines.push(format!(
            "  NUMA {number}: CPUs {}, {} free to pin",
            zone.cpus,
            zone.cpus.overlap(&free)
        ));
        let cores = ledger
            .machine
            .cores
            .iter()
            .filter(|core| core.intersects(&zone.cpus));
        let cores: Vec<String> = cores.map(|core| core.iter().map(cell).collect()).collect();
        lines.extend(
            cores
                .chunks((screen.width.saturating_sub(4) / (threads + 1)).max(1))
                .map(|row| format!("    {}", row.join(" "))),
        );
    }
    let width = uses
        .iter()
        .map(|it| it.2.to_string().len())
        .max()
        .unwrap_or_default();
    let legend = uses.iter().map(|(mark, style, cpus, words)| {
        format!(
            "  {}  {cpus:width$}  {}",
            screen.paint(style, &mark.to_string()),
            printable(words)
        )
    });
    lines.extend(legend);
    lines
}
