//! The steps of a history. They name nothing that a controller makes up, so that the same step
//! means the same in both clusters.

use std::fmt;

use serde_json::Value;

/// Stands for the history's namespace, in every text of a step or a view. The names of its objects
/// without a namespace begin with it.
pub const NS: &str = "twin-ns";
/// Every object of a history that has no namespace has this label, with the value [`NS`].
pub const HISTORY_LABEL: &str = "history";
/// A finalizer that only the history removes.
pub const HOLD: &str = "example.com/hold";

#[derive(Clone, Debug)]
pub enum Step {
    /// An owner reference without a UID gets that of the object that it names. So does a `claimRef`
    /// whose UID is `?`.
    Create(Value),
    /// A JSON merge patch, to the subresource if one is named. UIDs are filled in as above.
    Patch(Target, &'static str, Value),
    /// With these DeleteOptions.
    Delete(Target, Value),
    /// Removes the finalizer [`HOLD`].
    Release(Target),
    /// `kubectl rollout undo`.
    RollBack(&'static str, String),
    /// Asks the Eviction API to evict a pod.
    Evict(Target),
    /// What the scheduler and the nodes do to pods.
    Pods(Pods, PodEvent),
    /// A node stops sending heartbeats, or starts again.
    Silence(String, bool),
    /// Both managers are killed, and start again once the step within has been played. The first
    /// cluster then has this program.
    Restart(Program, Option<Box<Step>>),
}

#[derive(Clone, Debug)]
pub enum Target {
    Named(&'static str, String),
    /// One of the objects of a kind, counted round and round in the order of their views.
    Nth(&'static str, usize),
}

/// Which of the pods to which the event can happen.
#[derive(Clone, Copy, Debug)]
pub enum Pods {
    Nth(usize),
    /// For each label `app`, all pods of the nth of its owners. If those of several ReplicaSets
    /// changed at once, the outcome would depend on which a Deployment saw first.
    OfNthOwners(usize),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PodEvent {
    /// It gets a node, and stays Pending.
    Schedule,
    /// It gets a node if it has none, and runs.
    Run(Readiness),
    TurnUnready,
    RestartContainer,
    Succeed,
    /// With this exit code.
    Fail(i32),
    /// Its node evicts it.
    BeDisrupted,
    /// Its node refuses to run it.
    BeRejected,
    /// It has been Terminating, and its node has now stopped it with this exit code.
    Terminate(i32),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Readiness {
    Unready,
    /// For less than any `minReadySeconds` that a history sets.
    JustReady,
    LongReady,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Program {
    Ours,
    Upstream,
}

impl Step {
    /// The step itself, or the one that is played during a restart.
    pub fn action(&self) -> Option<&Self> {
        match self {
            Self::Restart(_, meanwhile) => meanwhile.as_deref(),
            step => Some(step),
        }
    }
}

impl Target {
    pub fn kind(&self) -> &'static str {
        let (Self::Named(kind, _) | Self::Nth(kind, _)) = self;
        kind
    }
}

impl fmt::Display for Target {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Named(kind, name) => write!(out, "{kind} {name}"),
            Self::Nth(kind, number) => write!(out, "{kind} number {number}"),
        }
    }
}

impl fmt::Display for Step {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Create(manifest) => write!(out, "create {manifest}"),
            Self::Patch(target, "", patch) => write!(out, "patch {target} with {patch}"),
            Self::Patch(target, part, patch) => write!(out, "patch {target}'s {part} with {patch}"),
            Self::Delete(target, options) => write!(out, "delete {target} with {options}"),
            Self::Release(target) => write!(out, "remove the finalizer {HOLD} from {target}"),
            Self::RollBack(kind, name) => write!(out, "kubectl rollout undo {kind}/{name}"),
            Self::Evict(target) => write!(out, "evict {target}"),
            Self::Pods(Pods::Nth(number), event) => write!(out, "pod number {number}: {event:?}"),
            Self::Pods(Pods::OfNthOwners(number), event) => {
                write!(out, "the pods of each app's owner {number}: {event:?}")
            }
            Self::Silence(node, true) => write!(out, "the node {node} falls silent"),
            Self::Silence(node, false) => write!(out, "the node {node} is back"),
            Self::Restart(program, None) => write!(out, "restart the manager as {program:?}"),
            Self::Restart(program, Some(step)) => {
                write!(
                    out,
                    "restart the manager as {program:?}, and meanwhile {step}"
                )
            }
        }
    }
}
