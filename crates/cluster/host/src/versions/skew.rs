//! Upstream's rules for versions, as plain functions.
//!
//! API servers move one minor at a time, and differ from each other by at most one. No other node
//! is newer than the oldest API server, or more than three minors behind the newest.

use plimsoll_model::Version;

use super::nodes::NodeVersions;
use crate::config::NodeRole;

/// By how many minors kubelet and kube-proxy may lag behind an API server.
const MAX_LAG: i64 = 3;

/// Why a node may not run a version of Kubernetes.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error(
        "Kubernetes {to} is a downgrade from {from}, and could lose what {from} has stored. To go \
         back, restore a snapshot from before the upgrade"
    )]
    Downgrade { from: Version, to: Version },
    #[error(
        "Kubernetes {to} skips a minor after {from}: upgrade to {} first",
        from.next_minor()
    )]
    SkippedMinor { from: Version, to: Version },
    #[error(
        "this node runs Kubernetes {from}, not {to}. Start it with {from}, and then run `plimsoll \
         upgrade {to}`, which checks the cluster and saves a snapshot"
    )]
    NeedsUpgrade { from: Version, to: Version },
    #[error(
        "Kubernetes {to} is newer than the API server on {node}, which runs {version}: upgrade \
         the control plane first"
    )]
    NewerThanServer {
        to: Version,
        node: String,
        version: Version,
    },
    #[error(
        "Kubernetes {to} is too far behind the API server on {node}, which runs {version}: take \
         that version"
    )]
    TooFarBehind {
        to: Version,
        node: String,
        version: Version,
    },
    #[error(
        "Kubernetes {to} would leave {node} too far behind, at {version}: upgrade that node first"
    )]
    LeavesBehind {
        to: Version,
        node: String,
        version: Version,
    },
    #[error(
        "the control-plane node {0} hasn't reported its version: start it with this version of \
         Plimsoll, or delete its Node"
    )]
    Unreported(String),
}

/// Checks the programs that a start has found against the version that the node ran before.
pub fn check_start(from: Version, to: Version) -> Result<(), Refusal> {
    check_step(from, to)?;
    if to.minors_after(from) > 0 {
        return Err(Refusal::NeedsUpgrade { from, to });
    }
    Ok(())
}

/// Checks that a node may move from one version to another. `others` are the other nodes.
pub fn check_upgrade(
    role: NodeRole,
    from: Version,
    to: Version,
    others: &[NodeVersions],
) -> Result<(), Refusal> {
    // A restore can leave a worker ahead of the control plane. It stores nothing, so it may follow.
    let is_ahead = role == NodeRole::Worker
        && servers(others).any(|(_, server)| from.minors_after(server) > 0);
    if !is_ahead {
        check_step(from, to)?;
    }
    if to.minors_after(from) == 0 {
        return Ok(());
    }
    let is_unreported = |node: &&NodeVersions| node.is_control_plane && node.server().is_none();
    if let Some(node) = others.iter().find(is_unreported) {
        return Err(Refusal::Unreported(node.name.clone()));
    }
    if role == NodeRole::Worker {
        return check_worker(to, others);
    }
    for other in others {
        let limit = if other.is_control_plane { 1 } else { MAX_LAG };
        if let Some(version) = other.oldest()
            && to.minors_after(version) > limit
        {
            let node = other.name.clone();
            return Err(Refusal::LeavesBehind { to, node, version });
        }
    }
    Ok(())
}

/// A control-plane node joins with the minor of an API server that is there, so that no join is an
/// upgrade without its checks and its snapshot.
pub fn check_join(role: NodeRole, to: Version, nodes: &[NodeVersions]) -> Result<(), Refusal> {
    if role == NodeRole::Worker {
        return check_worker(to, nodes);
    }
    if servers(nodes).any(|(_, version)| to.minors_after(version) == 0) {
        return Ok(());
    }
    match servers(nodes).next() {
        Some((node, version)) if to > version => {
            Err(Refusal::NewerThanServer { to, node, version })
        }
        Some((node, version)) => Err(Refusal::TooFarBehind { to, node, version }),
        None => Ok(()),
    }
}

/// A sentence for each worker that is outside the skew.
pub fn violations(nodes: &[NodeVersions]) -> Vec<String> {
    let servers: Vec<_> = (nodes.iter().filter(|node| node.is_control_plane))
        .cloned()
        .collect();
    let violation = |node: &NodeVersions| {
        let refusal = check_worker(node.oldest()?, &servers).err()?;
        Some(format!("On {}, {refusal}", node.name))
    };
    let workers = nodes.iter().filter(|node| !node.is_control_plane);
    workers.filter_map(violation).collect()
}

/// The version that every API server has reached, if each has reported one.
pub fn cluster_version(nodes: &[NodeVersions]) -> Option<Version> {
    let servers = nodes.iter().filter(|node| node.is_control_plane);
    // `None` sorts first.
    servers.map(NodeVersions::server).min()?
}

/// The warning for a minor that is newer than the one we test with.
pub fn untested(version: Version) -> Option<String> {
    let tested = Version::kubernetes();
    (version.minors_after(tested) > 0).then(|| {
        format!("Kubernetes {version} is newer than {tested}, the newest that this version of Plimsoll is tested with")
    })
}

/// `to` may be a whole minor, whose patch isn't known yet.
fn check_step(from: Version, to: Version) -> Result<(), Refusal> {
    if to < from && !to.includes(from) {
        Err(Refusal::Downgrade { from, to })
    } else if to.minors_after(from) > 1 {
        Err(Refusal::SkippedMinor { from, to })
    } else {
        Ok(())
    }
}

fn check_worker(to: Version, nodes: &[NodeVersions]) -> Result<(), Refusal> {
    for (node, version) in servers(nodes) {
        match version.minors_after(to) {
            ..0 => return Err(Refusal::NewerThanServer { to, node, version }),
            0..=MAX_LAG => {}
            _ => return Err(Refusal::TooFarBehind { to, node, version }),
        }
    }
    Ok(())
}

fn servers(nodes: &[NodeVersions]) -> impl Iterator<Item = (String, Version)> {
    (nodes.iter().filter(|node| node.is_control_plane))
        .filter_map(|node| Some((node.name.clone(), node.server()?)))
}

#[cfg(test)]
mod tests {
    use super::NodeRole::{ControlPlane, Worker};
    use super::*;

    fn version(text: &str) -> Version {
        text.parse().unwrap()
    }

    /// Each word is a node's name: `c` or `w` for its role, and then its minor if it has one.
    fn nodes(words: &str) -> Vec<NodeVersions> {
        let node = |name: &str| {
            let is_control_plane = name.starts_with('c');
            let program = if is_control_plane {
                "kube-apiserver"
            } else {
                "kube-proxy"
            };
            let reported = format!("1.{}.0", &name[1..]).parse().ok();
            NodeVersions {
                name: name.into(),
                is_control_plane,
                programs: reported
                    .map(|it| (program.into(), it))
                    .into_iter()
                    .collect(),
            }
        };
        words.split_whitespace().map(node).collect()
    }

    #[track_caller]
    fn assert_says(outcome: Result<(), Refusal>, words: &str) {
        let said = outcome.map_or_else(|refusal| refusal.to_string(), |()| "yes".into());
        assert!(said.contains(words), "{said}, and not: {words}");
    }

    #[test]
    fn a_start_takes_only_the_same_or_a_newer_patch() {
        for (found, words) in [
            ("1.10.3", "yes"),
            ("1.10.12", "yes"),
            ("1.10.2", "a downgrade from 1.10.3"),
            ("1.9.9", "a downgrade"),
            ("1.11.0", "`plimsoll upgrade 1.11.0`"),
            ("1.12.0", "upgrade to 1.11 first"),
            ("2.10.3", "skips a minor"),
        ] {
            assert_says(check_start(version("1.10.3"), version(found)), words);
        }
    }

    #[test]
    fn an_upgrade_keeps_every_node_within_the_skew() {
        for (role, to, others, words) in [
            (ControlPlane, "1.11", "c10 c11 w8 w", "yes"),
            (ControlPlane, "1.10", "c w1", "yes"),
            (ControlPlane, "1.11", "c9", "leave c9 too far behind"),
            (ControlPlane, "1.11", "c10 w7", "leave w7 too far behind"),
            (ControlPlane, "1.11", "c", "node c hasn't reported"),
            (ControlPlane, "1.12", "c11", "skips a minor"),
            (ControlPlane, "1.9", "c9", "a downgrade"),
            (ControlPlane, "1.10.2", "", "a downgrade"),
            (Worker, "1.11", "c11 c12 w5", "yes"),
            (
                Worker,
                "1.11",
                "c11 c10",
                "newer than the API server on c10",
            ),
            (Worker, "1.11", "c11 c", "node c hasn't reported"),
            (Worker, "1.12", "c12", "skips a minor"),
            (Worker, "1.9", "c10", "a downgrade"),
            (Worker, "1.9", "c9", "yes"),
            (Worker, "1.5", "c9", "too far behind the API server on c9"),
        ] {
            let outcome = check_upgrade(role, version("1.10.3"), version(to), &nodes(others));
            assert_says(outcome, words);
        }
    }

    #[test]
    fn a_join_is_never_an_upgrade() {
        for (role, to, there, words) in [
            (ControlPlane, "1.10.9", "c10 c", "yes"),
            (ControlPlane, "1.11.0", "c10 c11", "yes"),
            (ControlPlane, "1.11.0", "c10 w11", "newer than"),
            (ControlPlane, "1.9.0", "c10", "too far behind"),
            (Worker, "1.7.0", "c10", "yes"),
            (Worker, "1.7.0", "c10 c11", "too far behind"),
            (Worker, "1.11.0", "c10 c11", "newer than"),
        ] {
            assert_says(check_join(role, version(to), &nodes(there)), words);
        }
    }

    #[test]
    fn a_cluster_has_the_version_of_its_oldest_server() {
        assert_eq!(
            cluster_version(&nodes("c11 c10 w9")),
            Some(version("1.10.0"))
        );
        assert_eq!(cluster_version(&nodes("c11 c")), None);
        let outside = violations(&nodes("c10 w6 w7 w10 w11 w"));
        let names: Vec<_> = outside.iter().flat_map(|it| it.split(',').next()).collect();
        assert_eq!(names, ["On w6", "On w11"]);
        assert_eq!(untested(Version::kubernetes()), None);
        assert!(untested(Version::kubernetes().next_minor()).is_some());
    }
}
