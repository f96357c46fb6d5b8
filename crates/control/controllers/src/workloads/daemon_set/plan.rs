//! Which of a DaemonSet's pods to delete, and which nodes to give one.

#![deny(clippy::indexing_slicing)]

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum State {
    #[default]
    Active,
    /// It is being deleted, and may still run.
    Terminating,
    Ended,
    /// It has ended, and the pause before its replacement isn't over.
    BackingOff,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Daemon<P> {
    pub pod: P,
    pub state: State,
    pub is_updated: bool,
    pub is_ready: bool,
    pub is_available: bool,
}

/// A node, with the set's pods on it. Those that are bound to it come first, and then the oldest.
#[derive(Clone, Debug)]
pub struct Place<P> {
    pub should_run: bool,
    /// A `NoSchedule` taint keeps new pods away, and lets a running one stay.
    pub may_stay: bool,
    pub daemons: Vec<Daemon<P>>,
}

#[derive(Clone, Copy, Debug)]
pub enum Strategy {
    OnDelete,
    /// Each old pod goes before its successor comes, with at most this many nodes unavailable.
    Replace(usize),
    /// Each old pod stays until its successor is available, with at most this many nodes running
    /// both.
    Surge(usize),
}

#[derive(Debug, PartialEq)]
pub struct Steps<P> {
    /// Positions in the list of places.
    pub create: Vec<usize>,
    pub delete: Vec<P>,
}

/// A rollout goes on only once every node has the pods that it should have. So it stops while new
/// pods are refused.
pub fn plan<P: Copy>(places: &[Place<P>], strategy: Strategy) -> Steps<P> {
    let mut steps = Steps {
        create: Vec::new(),
        delete: Vec::new(),
    };
    for (position, place) in places.iter().enumerate() {
        repair(
            position,
            place,
            matches!(strategy, Strategy::Surge(_)),
            &mut steps,
        );
    }
    if steps.create.is_empty() && steps.delete.is_empty() {
        match strategy {
            Strategy::OnDelete => {}
            Strategy::Replace(max_unavailable) => replace(places, max_unavailable, &mut steps),
            Strategy::Surge(max_surge) => surge(places, max_surge, &mut steps),
        }
    }
    steps
}

impl<P> Place<P> {
    fn staying(&self) -> impl Iterator<Item = &Daemon<P>> {
        self.daemons
            .iter()
            .filter(|daemon| daemon.state != State::Terminating)
    }

    /// Its pod of the latest revision, and that of an earlier one. `None` if it has two of either.
    fn new_and_old(&self) -> Option<[Option<&Daemon<P>>; 2]> {
        let only = |is_updated: bool| {
            let mut found = self
                .staying()
                .filter(|daemon| daemon.is_updated == is_updated);
            let first = found.next();
            found.next().is_none().then_some(first)
        };
        Some([only(true)?, only(false)?])
    }
}

/// Gives a node the pod that it lacks, and takes away those that have ended or are one too many.
fn repair<P: Copy>(position: usize, place: &Place<P>, may_surge: bool, steps: &mut Steps<P>) {
    let (mut new, mut old) = (None, None);
    for daemon in place.staying() {
        let kept = if may_surge && daemon.is_updated {
            &mut new
        } else {
            &mut old
        };
        match daemon.state {
            State::BackingOff if place.may_stay => {}
            State::Active if place.may_stay && kept.is_none() => *kept = Some(daemon),
            _ => steps.delete.push(daemon.pod),
        }
    }
    if let Some((new, old)) = new.zip(old)
        && (new.is_available || !old.is_ready)
    {
        steps.delete.push(old.pod);
    }
    let is_in_the_way = |daemon: &Daemon<P>| {
        !may_surge || matches!(daemon.state, State::Active | State::BackingOff)
    };
    if place.should_run && !place.daemons.iter().any(is_in_the_way) {
        steps.create.push(position);
    }
}

fn replace<P: Copy>(places: &[Place<P>], max_unavailable: usize, steps: &mut Steps<P>) {
    let (mut allowance, mut candidates) = (max_unavailable, Vec::new());
    for place in places
        .iter()
        .filter(|place| place.should_run || !place.daemons.is_empty())
    {
        match place.new_and_old() {
            Some([Some(new), None]) if new.is_available => continue,
            Some([None, Some(old)]) if old.is_available => {
                candidates.push(old.pod);
                continue;
            }
            Some([None, Some(old)]) => steps.delete.push(old.pod),
            _ => {}
        }
        allowance = allowance.saturating_sub(1);
    }
    steps.delete.extend(candidates.into_iter().take(allowance));
}

fn surge<P: Copy>(places: &[Place<P>], max_surge: usize, steps: &mut Steps<P>) {
    let (mut allowance, mut candidates, mut unwanted) = (max_surge, Vec::new(), Vec::new());
    for (position, place) in places.iter().enumerate() {
        match place.new_and_old() {
            Some([_, None]) => {}
            Some([None, Some(old)]) => match (place.should_run, old.is_available) {
                (true, true) => candidates.push(position),
                (true, false) => steps.create.push(position),
                (false, true) => unwanted.push(old.pod),
                (false, false) => steps.delete.push(old.pod),
            },
            Some([Some(new), Some(old)]) if new.is_available => steps.delete.push(old.pod),
            _ => allowance = allowance.saturating_sub(1),
        }
    }
    steps.create.extend(candidates.into_iter().take(allowance));
    // An old pod that will get no successor goes only while more pods are available than are
    // wanted.
    let serving = places
        .iter()
        .filter_map(|place| place.new_and_old().and_then(|[new, old]| old.or(new)));
    let available = serving.filter(|daemon| daemon.is_available).count();
    let spare = available.saturating_sub(places.iter().filter(|place| place.should_run).count());
    steps.delete.extend(unwanted.into_iter().take(spare));
}

#[cfg(test)]
mod tests {
    use super::Strategy::{OnDelete, Replace, Surge};
    use super::*;
    use crate::workloads::extremes;

    /// A word for each node, with a letter for each pod: **a**vailable, **r**eady, **s**tarting,
    /// **t**erminating, **e**nded or **b**acking off. Capitals are of the latest revision. `!`
    /// marks a `NoSchedule` taint, `-` no pod.
    fn places(nodes: &str) -> Vec<Place<(usize, char)>> {
        let daemon = |node, letter: char| Daemon {
            pod: (node, letter),
            state: match letter.to_ascii_lowercase() {
                't' => State::Terminating,
                'e' => State::Ended,
                'b' => State::BackingOff,
                _ => State::Active,
            },
            is_updated: letter.is_uppercase(),
            is_ready: "aArR".contains(letter),
            is_available: "aA".contains(letter),
        };
        let place = |(node, word): (usize, &str)| Place {
            should_run: !word.contains('!'),
            may_stay: true,
            daemons: word
                .chars()
                .filter(char::is_ascii_alphabetic)
                .map(|letter| daemon(node, letter))
                .collect(),
        };
        nodes.split(' ').enumerate().map(place).collect()
    }

    /// `+NODE` for a new pod, and the node and letter of each that is deleted.
    fn steps(nodes: &str, strategy: Strategy) -> String {
        let Steps { create, delete } = plan(&places(nodes), strategy);
        let deleted = delete
            .iter()
            .map(|(node, letter)| format!("{node}{letter}"));
        create
            .iter()
            .map(|node| format!("+{node}"))
            .chain(deleted)
            .collect::<Vec<_>>()
            .join(" ")
    }

    #[test]
    fn an_update_takes_down_only_as_many_as_allowed() {
        assert_eq!(steps("a a a", Replace(2)), "0a 1a");
        assert_eq!(steps("a S s", Replace(2)), "2s");
        assert_eq!(steps("a -", OnDelete), "+1");
    }

    #[test]
    fn a_node_whose_pod_failed_or_is_leaving_or_missing_counts_as_unavailable() {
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
    fn a_surge_takes_a_ready_pod_only_once_its_successor_is_available() {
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
