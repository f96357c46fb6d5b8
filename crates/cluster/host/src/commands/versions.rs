//! The table of versions in `plimsoll status`.

use super::table::table;
use crate::util::joined;
use crate::versions::nodes::NodeVersions;

/// The programs that have a column.
const COLUMNS: [&str; 8] = [
    "plimsoll",
    "kube-apiserver",
    "etcd",
    "kube-proxy",
    "containerd",
    "runc",
    "cni",
    "coredns",
];

pub fn describe(nodes: &[NodeVersions]) -> String {
    let upper = COLUMNS.map(str::to_uppercase);
    let has_others = nodes.iter().any(|node| !others(node).is_empty());
    let heading: [&str; 10] = std::array::from_fn(|column| match column {
        0 => "NODE",
        1..=8 => &upper[column - 1],
        _ if has_others => "OTHERS",
        _ => "",
    });
    table(heading, nodes.iter().map(row))
}

fn row(node: &NodeVersions) -> [String; 10] {
    std::array::from_fn(|column| match column {
        0 => node.name.clone(),
        1..=8 => (node.programs.get(COLUMNS[column - 1])).map_or("-".into(), ToString::to_string),
        _ => others(node),
    })
}

/// Upstream's programs in place of ours, such as kubelet.
fn others(node: &NodeVersions) -> String {
    let others = (node.programs.iter()).filter(|(name, _)| !COLUMNS.contains(&name.as_str()));
    joined(
        others.map(|(name, version)| format!("{name} {version}")),
        ", ",
    )
}
