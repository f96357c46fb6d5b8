//! The rules by which a DaemonSet gives each node one pod, and replaces the outdated ones.
//!
//! They work on a summary of each pod. `P` is whatever stands for the pod itself.

use super::placement::Eligibility;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Lifecycle {
    Active,
    /// The pod is being deleted, and may still run.
    Terminating,
    /// The pod has failed or succeeded, and is due to be replaced.
    Terminated,
    /// The pod has failed or succeeded, and its replacement must still wait.
    BackingOff,
}

#[derive(Clone, Copy, Debug)]
pub struct DaemonPod<P> {
    pub pod: P,
    pub lifecycle: Lifecycle,
    /// Whether it has the set's current template.
    pub is_updated: bool,
    pub is_ready: bool,
    pub is_available: bool,
}

/// A node, and the set's pods on it.
#[derive(Clone, Debug)]
pub struct NodePods<P> {
    pub eligibility: Eligibility,
    /// Those that are bound to the node come first, and among equals the oldest.
    pub pods: Vec<DaemonPod<P>>,
}

#[derive(Clone, Copy, Debug)]
pub enum UpdateStrategy {
    OnDelete,
    /// Each old pod goes before its replacement comes, with at most this many nodes unavailable.
    Replace(usize),
    /// Each old pod stays until its replacement is available, with at most this many nodes running
    /// both.
    Surge(usize),
}

#[derive(Debug, PartialEq)]
pub struct Steps<P> {
    /// The nodes that get a new pod, by their positions.
    pub create: Vec<usize>,
    pub delete: Vec<P>,
}

/// A rollout goes on only once every node has the pods that it should have. So it stops while new
/// pods are refused.
pub fn next_steps<P: Copy>(nodes: &[NodePods<P>], strategy: UpdateStrategy) -> Steps<P> {
    let mut steps = Steps {
        create: Vec::new(),
        delete: Vec::new(),
    };
    let may_surge = matches!(strategy, UpdateStrategy::Surge(_));
    for (position, node) in nodes.iter().enumerate() {
        delete_surplus(node, may_surge, &mut steps);
        if lacks_pod(node, may_surge) {
            steps.create.push(position);
        }
    }
    if steps.create.is_empty() && steps.delete.is_empty() {
        match strategy {
            UpdateStrategy::OnDelete => {}
            UpdateStrategy::Replace(max_unavailable) => replace(nodes, max_unavailable, &mut steps),
            UpdateStrategy::Surge(max_surge) => surge(nodes, max_surge, &mut steps),
        }
    }
    steps
}

/// Where a node stands in a rollout, by its pods that aren't being deleted.
enum Stage<'a, P> {
    Empty,
    Old(&'a DaemonPod<P>),
    Both {
        old: &'a DaemonPod<P>,
        new: &'a DaemonPod<P>,
    },
    New(&'a DaemonPod<P>),
    /// It has several old pods, or several new ones.
    TooMany,
}

impl<P> NodePods<P> {
    pub fn should_run(&self) -> bool {
        self.eligibility == Eligibility::ShouldRun
    }

    fn not_terminating(&self) -> impl Iterator<Item = &DaemonPod<P>> {
        let pods = self.pods.iter();
        pods.filter(|pod| pod.lifecycle != Lifecycle::Terminating)
    }

    fn stage(&self) -> Stage<'_, P> {
        let mut old = self.not_terminating().filter(|pod| !pod.is_updated);
        let mut new = self.not_terminating().filter(|pod| pod.is_updated);
        let first_of_each = (old.next(), new.next());
        match first_of_each {
            _ if old.next().is_some() || new.next().is_some() => Stage::TooMany,
            (None, None) => Stage::Empty,
            (Some(old), None) => Stage::Old(old),
            (Some(old), Some(new)) => Stage::Both { old, new },
            (None, Some(new)) => Stage::New(new),
        }
    }
}

/// Deletes a node's pods that have terminated, may not run there, or are one too many.
fn delete_surplus<P: Copy>(node: &NodePods<P>, may_surge: bool, steps: &mut Steps<P>) {
    let may_stay = node.eligibility != Eligibility::MustNotRun;
    // Without a surge a node keeps one pod. With it, it keeps an old one and a surging new one.
    let mut kept = None;
    let mut surging = None;
    for pod in node.not_terminating() {
        let slot = if may_surge && pod.is_updated {
            &mut surging
        } else {
            &mut kept
        };
        match pod.lifecycle {
            Lifecycle::BackingOff if may_stay => {}
            Lifecycle::Active if may_stay && slot.is_none() => *slot = Some(pod),
            _ => steps.delete.push(pod.pod),
        }
    }
    if let Some((old, new)) = kept.zip(surging)
        && (new.is_available || !old.is_ready)
    {
        steps.delete.push(old.pod);
    }
}

/// Without a surge, a new pod waits until the node's last pod is entirely gone.
fn lacks_pod<P>(node: &NodePods<P>, may_surge: bool) -> bool {
    let blocks_new_pod = |pod: &DaemonPod<P>| {
        !may_surge || matches!(pod.lifecycle, Lifecycle::Active | Lifecycle::BackingOff)
    };
    node.should_run() && !node.pods.iter().any(blocks_new_pod)
}

/// Deletes the old pods that are unavailable, and as many others as `max_unavailable` allows.
fn replace<P: Copy>(nodes: &[NodePods<P>], max_unavailable: usize, steps: &mut Steps<P>) {
    let mut allowance = max_unavailable;
    let mut candidates = Vec::new();
    for node in nodes {
        if !node.should_run() && node.pods.is_empty() {
            continue;
        }
        match node.stage() {
            Stage::New(new) if new.is_available => {}
            Stage::Old(old) if old.is_available => candidates.push(old.pod),
            unavailable => {
                allowance = allowance.saturating_sub(1);
                if let Stage::Old(old) = unavailable {
                    steps.delete.push(old.pod);
                }
            }
        }
    }
    steps.delete.extend(candidates.into_iter().take(allowance));
}

/// Adds a new pod beside each old one that is unavailable, and beside as many others as `max_surge`
/// allows.
fn surge<P: Copy>(nodes: &[NodePods<P>], max_surge: usize, steps: &mut Steps<P>) {
    let mut allowance = max_surge;
    let mut candidates = Vec::new();
    let mut unwanted = Vec::new();
    for (position, node) in nodes.iter().enumerate() {
        match node.stage() {
            Stage::Empty | Stage::New(_) => {}
            Stage::Old(old) => match (node.should_run(), old.is_available) {
                (true, true) => candidates.push(position),
                (true, false) => steps.create.push(position),
                (false, true) => unwanted.push(old.pod),
                (false, false) => steps.delete.push(old.pod),
            },
            Stage::Both { old, new } if new.is_available => steps.delete.push(old.pod),
            Stage::Both { .. } | Stage::TooMany => allowance = allowance.saturating_sub(1),
        }
    }
    steps.create.extend(candidates.into_iter().take(allowance));

    // An old pod that will get no replacement goes only while more pods are available than are
    // desired.
    let is_available = |node: &&NodePods<P>| match node.stage() {
        Stage::Old(pod) | Stage::Both { old: pod, .. } | Stage::New(pod) => pod.is_available,
        Stage::Empty | Stage::TooMany => false,
    };
    let available = nodes.iter().filter(is_available).count();
    let desired = nodes.iter().filter(|node| node.should_run()).count();
    let spare = available.saturating_sub(desired);
    steps.delete.extend(unwanted.into_iter().take(spare));
}

#[cfg(test)]
mod tests {
    use super::UpdateStrategy::{OnDelete, Replace, Surge};
    use super::*;
    use crate::testing::extremes;

    /// A word for each node, with a letter for each pod: **a**vailable, **r**eady, **s**tarting,
    /// **t**erminating, **e**xited or **b**acking off. Capitals are of the latest revision. `!`
    /// marks a `NoSchedule` taint, `-` no pod.
    fn parse(nodes: &str) -> Vec<NodePods<(usize, char)>> {
        let pod = |node, letter: char| DaemonPod {
            pod: (node, letter),
            lifecycle: match letter.to_ascii_lowercase() {
                't' => Lifecycle::Terminating,
                'e' => Lifecycle::Terminated,
                'b' => Lifecycle::BackingOff,
                _ => Lifecycle::Active,
            },
            is_updated: letter.is_uppercase(),
            is_ready: "aArR".contains(letter),
            is_available: "aA".contains(letter),
        };
        let node = |(node, word): (usize, &str)| NodePods {
            eligibility: if word.contains('!') {
                Eligibility::MayKeepRunning
            } else {
                Eligibility::ShouldRun
            },
            pods: word
                .chars()
                .filter(char::is_ascii_alphabetic)
                .map(|letter| pod(node, letter))
                .collect(),
        };
        nodes.split(' ').enumerate().map(node).collect()
    }

    /// `+NODE` for a new pod, and the node and letter of each that is deleted.
    fn steps(nodes: &str, strategy: UpdateStrategy) -> String {
        let Steps { create, delete } = next_steps(&parse(nodes), strategy);
        let created = create.iter().map(|node| format!("+{node}"));
        let deleted = delete.iter().map(|(node, pod)| format!("{node}{pod}"));
        created.chain(deleted).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn an_update_takes_down_only_as_many_as_allowed() {
        assert_eq!(steps("a a a", Replace(2)), "0a 1a");
        assert_eq!(steps("a S s", Replace(2)), "2s");
        assert_eq!(steps("a -", OnDelete), "+1");
    }

    #[test]
    fn a_node_whose_pod_failed_or_is_terminating_or_missing_counts_as_unavailable() {
        for (nodes, expected) in [
            ("B a a", ""),
            ("E a a", "0E"),
            ("t a a", ""),
            ("!t a a", ""),
            ("- a s", "+0"),
        ] {
            assert_eq!(steps(nodes, Replace(1)), expected, "{nodes}");
        }
        assert_eq!(steps("s a a", Replace(1)), "0s");
    }

    #[test]
    fn of_two_pods_without_a_surge_the_older_stays() {
        assert_eq!(steps("aS", Replace(1)), "0S");
        assert_eq!(steps("aS", OnDelete), "0S");
    }

    #[test]
    fn a_surge_takes_a_ready_pod_only_once_its_replacement_is_available() {
        assert_eq!(steps("a a s", Surge(1)), "+2 +0");
        assert_eq!(steps("aS aA a", Surge(2)), "1a");
        assert_eq!(steps("rS aB a", Surge(2)), "");
        assert_eq!(steps("sS", Surge(1)), "0s");
        assert_eq!(steps("!a S", Surge(1)), "");
        assert_eq!(steps("!a A", Surge(1)), "0a");
    }

    #[test]
    fn no_plan_leaves_more_nodes_unavailable_than_allowed() {
        extremes::for_seeds(2000, |rng| {
            let word = |_| {
                extremes::pick(
                    rng,
                    &[
                        "a", "a", "a", "A", "s", "S", "r", "t", "B", "E", "b", "-", "tS",
                    ],
                )
            };
            let nodes = (0..8).map(word).collect::<Vec<_>>().join(" ");
            let limit = extremes::pick(rng, &[1, 2, 5, usize::MAX]);
            let unavailable = nodes
                .split(' ')
                .filter(|word| !word.contains(['a', 'A']))
                .count();
            let taken_down = |strategy| steps(&nodes, strategy).matches(['a', 'A']).count();
            assert!(
                taken_down(Replace(limit)) <= limit.saturating_sub(unavailable),
                "{nodes}"
            );
            assert_eq!(
                taken_down(Surge(limit)) + taken_down(OnDelete),
                0,
                "{nodes}"
            );
        });
    }
}
