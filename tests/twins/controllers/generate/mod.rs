//! Makes a history from a seed.
//!
//! A history has a few *subjects*, such as a Deployment and a Service that selects its pods. Each
//! subject has steps that create it, and makes a step that changes it whenever it is asked. Between
//! those come the steps of the scheduler and the nodes. The generator doesn't know what the cluster
//! holds, so it makes more steps than will find something to act on.

mod access;
mod batch;
mod network;
mod nodes;
mod ownership;
mod pods;
mod policy;
mod signing;
mod storage;
mod template;
mod workloads;

use plimsoll_harness::*;
use plimsoll_twins::Dice;
use plimsoll_twins::compare::without_nulls;

use crate::kinds;
use crate::step::{HISTORY_LABEL, HOLD, NS, Step, Target};

/// How many times a subject is asked for a change.
const CHANGES: usize = 9;

type Change = Box<dyn Fn(&Dice) -> Vec<Step>>;

struct Subject {
    create: Vec<Step>,
    change: Change,
    /// How many times likelier it is to change than a subject of weight 1.
    weight: usize,
}

impl Subject {
    fn new(
        create: Vec<Step>,
        weight: usize,
        change: impl Fn(&Dice) -> Vec<Step> + 'static,
    ) -> Self {
        let change = Box::new(change);
        Self {
            create,
            change,
            weight,
        }
    }
}

pub fn history(seed: u64) -> Vec<Step> {
    let dice = &Dice::new(seed);
    let subjects = subjects(dice, seed);
    let mut steps = vec![create(manifest("Namespace", NS))];
    for subject in &subjects {
        steps.extend(subject.create.iter().cloned());
    }
    let weighted = subjects
        .iter()
        .flat_map(|it| std::iter::repeat_n(it, it.weight));
    let weighted: Vec<_> = weighted.collect();
    for _ in 0..CHANGES {
        steps.extend(pods::progress(dice));
        steps.extend((dice.pick(&weighted).change)(dice));
    }
    if dice.one_in(8) {
        steps.push(Step::Delete(named("Namespace", NS), json!({})));
    }
    steps.extend(pods::progress(dice));
    steps
}

/// Seeds take the main subjects in turn, so that even a short run has them all.
fn subjects(dice: &Dice, seed: u64) -> Vec<Subject> {
    let mut all = match seed % 16 {
        0 | 8 | 13 => vec![workloads::deployment(dice)],
        1 | 9 => vec![workloads::stateful_set(dice)],
        2 | 10 => vec![nodes::nodes(dice), workloads::daemon_set(dice)],
        3 | 11 => vec![batch::job(dice)],
        4 => {
            let kind = ["ReplicaSet", "ReplicationController"][(seed / 16 % 2) as usize];
            vec![workloads::replicated(dice, kind), pods::bare_pods(dice)]
        }
        5 => vec![batch::cron_job(dice)],
        6 => return vec![storage::volumes_and_claims(dice)],
        7 => return vec![ownership::graph(dice)],
        12 => vec![pods::bare_pods(dice), network::service(dice, 4)],
        14 => vec![nodes::nodes(dice).with_weight(5), workloads::any(dice)],
        _ => return vec![access::any(dice).with_weight(2), signing::requests()],
    };
    all.push(pods::troubles());
    if dice.one_in(4) {
        all.push(network::service(dice, 1));
    }
    if dice.one_in(3) {
        all.push(policy::disruption_budget(dice));
    }
    if dice.one_in(4) {
        // It comes first, so that it counts the pods as they are made.
        all.insert(0, policy::quota(dice));
    }
    all
}

impl Subject {
    fn with_weight(self, weight: usize) -> Self {
        Self { weight, ..self }
    }
}

fn manifest(kind: &str, name: &str) -> Value {
    let kind = kinds::named(kind);
    let labels = (!kind.is_namespaced).then(|| json!({HISTORY_LABEL: NS}));
    let metadata = json!({"name": name, "labels": labels});
    json!({"apiVersion": kind.api_version, "kind": kind.name, "metadata": metadata})
}

fn create(manifest: Value) -> Step {
    Step::Create(without_nulls(manifest))
}

fn named(kind: &'static str, name: &str) -> Target {
    Target::Named(kind, name.into())
}

fn any_of(dice: &Dice, kind: &'static str) -> Target {
    Target::Nth(kind, dice.between(0..=11) as usize)
}

fn patch(target: &Target, patch: Value) -> Vec<Step> {
    vec![Step::Patch(target.clone(), "", patch)]
}

fn patch_spec(target: &Target, spec: Value) -> Vec<Step> {
    patch(target, json!({"spec": spec}))
}

/// A deletion with any propagation policy, or with none.
fn delete(dice: &Dice, target: Target) -> Step {
    let policy = dice.pick_json(json!([null, "Background", "Foreground", "Orphan"]));
    Step::Delete(target, without_nulls(json!({"propagationPolicy": policy})))
}

/// Now and then, finalizers that keep an object until the history lets it go.
fn maybe_held(dice: &Dice) -> Value {
    json!({"finalizers": dice.maybe(6, json!([HOLD]))})
}

/// Deletes an object, lets its pods go, and makes `again` in its place.
fn replace(dice: &Dice, target: &Target, again: Value) -> Vec<Step> {
    let mut steps = vec![delete(dice, target.clone())];
    steps.extend(pods::progress(dice));
    steps.extend([Step::Release(target.clone()), create(again)]);
    steps
}
