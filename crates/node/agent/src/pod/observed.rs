//! What there is of a pod in the runtime, together with what its worker tracks about each part.

use std::{cmp::Reverse, path::PathBuf};

use jiff::Timestamp;
use plimsoll_cri::v1::LinuxContainerUser;
use plimsoll_node_pod::ContainerKind;
use tokio::time::Instant;

use super::probes::ProbeKind;
use crate::{runtime::relist::Fingerprint, spec::resources::ResourceAllocation};

/// The reason of a container that the kernel killed for lack of memory.
pub const OOM_KILLED: &str = "OOMKilled";
/// The exit code of a process that was ended by SIGKILL.
pub const SIGKILL_EXIT_CODE: i32 = 137;

/// A pod's sandboxes and containers. It is the counterpart of kubelet's `kubecontainer.PodStatus`.
#[derive(Clone, Debug, Default)]
pub struct ObservedPod {
    /// Newest first.
    pub sandboxes: Vec<ObservedSandbox>,
    /// Sorted by the container's name, and then newest first.
    pub runs: Vec<ContainerRun>,
    pub fingerprint: Fingerprint,
    /// How many processes the OOM killer had killed in the runs that are over. It is `None` before
    /// the first observation.
    pub past_oom_kills: Option<u64>,
}

#[derive(Clone, Debug, Default)]
pub struct ObservedSandbox {
    pub id: String,
    pub attempt: u32,
    pub created_at: Timestamp,
    /// Whether containers can run in it: the runtime calls it ready, and it has no defect.
    pub ready: bool,
    /// Why it must be replaced although the runtime calls it ready.
    pub defect: Option<&'static str>,
    pub pid: Option<i32>,
    pub ips: Vec<String>,
    /// Whether this worker has stopped it. One that died by itself still holds its addresses.
    pub stopped: bool,
}

/// One run of a container. The runtime makes a new container, with a new ID, for every restart.
#[derive(Clone, Debug, Default)]
pub struct ContainerRun {
    pub id: String,
    pub name: String,
    pub sandbox_id: String,
    /// The restart count.
    pub attempt: u32,
    /// How many short runs came straight before this one.
    pub crashes: u32,
    pub state: ContainerRunState,
    pub started_at: Option<Timestamp>,
    pub pid: Option<i32>,
    /// The image, as the pod named it.
    pub image: String,
    /// The image, as the runtime names it.
    pub runtime_image: String,
    pub image_id: String,
    pub log_path: PathBuf,
    pub termination_message_path: Option<PathBuf>,
    pub user: Option<LinuxContainerUser>,
    /// The signal that the runtime says it would stop it with, as CRI numbers them.
    pub stop_signal: i32,
    /// The runtime no longer has it. This record keeps a finished container from running again.
    pub removed: bool,
    pub tracked: TrackedState,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum ContainerRunState {
    #[default]
    Created,
    Running,
    Exited(Exit),
    Unknown,
}

/// How a run ended.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Exit {
    pub code: i32,
    pub reason: String,
    pub message: String,
    pub at: Option<Timestamp>,
}

impl Exit {
    /// The end of a container that vanished, in upstream's words.
    pub fn unknown(at: Option<Timestamp>) -> Self {
        Self {
            code: SIGKILL_EXIT_CODE,
            reason: "ContainerStatusUnknown".into(),
            message: "The container could not be located when the pod was terminated".into(),
            at,
        }
    }
}

/// What the worker tracks about a run because the runtime doesn't record it. After a restart of the
/// agent, [`super::adopt`] recovers it from the pod's status.
#[derive(Clone, Debug, Default)]
pub struct TrackedState {
    /// The requests and limits that the container runs with.
    pub size: ResourceAllocation,
    /// Whether an earlier agent started it.
    pub adopted: bool,
    /// Whether the runtime gave a final answer about its start.
    pub start_answered: bool,
    pub post_start_done: bool,
    /// The result of its startup probe, once there is one.
    pub started: Option<bool>,
    /// The result of its readiness probe, once there is one.
    pub ready: Option<bool>,
    pub unhealthy: Option<Unhealthy>,
    pub stopping_since: Option<Instant>,
    pub pre_stop_done: bool,
    pub was_signalled: bool,
}

impl TrackedState {
    /// Records that the postStart hook failed. In an adopted container, the hook may have failed
    /// only because an earlier agent ran it already. kubelet, which never repeats a hook, would
    /// keep that container, and so do we.
    pub fn post_start_failed(&mut self) {
        if self.adopted {
            self.post_start_done = true;
        } else {
            self.unhealthy = Some(Unhealthy::PostStartHook);
        }
    }
}

/// What failed, so that a running container must be stopped.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Unhealthy {
    Probe(ProbeKind),
    PostStartHook,
}

impl ContainerRun {
    pub fn exit(&self) -> Option<&Exit> {
        match &self.state {
            ContainerRunState::Exited(exit) => Some(exit),
            _ => None,
        }
    }

    pub fn exited_with_zero(&self) -> bool {
        self.exit().is_some_and(|exit| exit.code == 0)
    }

    /// Whether it ended well. An init container that lost a process to the kernel may have left
    /// its work half done, whatever its exit code.
    pub fn has_succeeded(&self, kind: ContainerKind) -> bool {
        let is_suspect = |exit: &Exit| kind == ContainerKind::Init && exit.reason == OOM_KILLED;
        self.exited_with_zero() && !self.exit().is_some_and(is_suspect)
    }

    /// Whether it may have processes.
    pub fn is_live(&self) -> bool {
        matches!(
            self.state,
            ContainerRunState::Running | ContainerRunState::Unknown
        )
    }

    /// Whether this worker has begun to stop it.
    pub fn is_stopping(&self) -> bool {
        self.tracked.stopping_since.is_some()
    }

    /// Whether it neither ran nor failed to start: it is only created, or its start was cut short
    /// by the end of the agent or the runtime. Such a run doesn't count as a restart.
    pub fn is_unstarted(&self) -> bool {
        let failed_to_start = self.tracked.start_answered && self.exit().is_some();
        !(self.started_at.is_some() || self.is_live() || self.removed || failed_to_start)
    }
}

impl ObservedPod {
    /// The sandbox in which containers can start.
    pub fn ready_sandbox(&self) -> Option<&ObservedSandbox> {
        self.sandboxes.first().filter(|sandbox| sandbox.ready)
    }

    pub fn sandbox(&self, id: &str) -> Option<&ObservedSandbox> {
        self.sandboxes.iter().find(|sandbox| sandbox.id == id)
    }

    pub fn live_runs(&self) -> impl Iterator<Item = &ContainerRun> {
        self.runs.iter().filter(|run| run.is_live())
    }

    pub fn has_live_runs(&self) -> bool {
        self.live_runs().next().is_some()
    }

    /// The runs of one container that count, newest first.
    pub fn runs_of(&self, name: &str) -> impl Iterator<Item = &ContainerRun> {
        self.all_runs_of(name).filter(|run| !run.is_unstarted())
    }

    /// Like [`Self::runs_of`], with the unstarted runs too.
    pub fn all_runs_of(&self, name: &str) -> impl Iterator<Item = &ContainerRun> {
        let first = self.runs.partition_point(|run| *run.name < *name);
        self.runs
            .iter()
            .skip(first)
            .take_while(move |run| run.name == name)
    }

    pub fn all_runs_of_mut(&mut self, name: &str) -> impl Iterator<Item = &mut ContainerRun> {
        let first = self.runs.partition_point(|run| *run.name < *name);
        self.runs
            .iter_mut()
            .skip(first)
            .take_while(move |run| run.name == name)
    }

    /// The newest run of one container that counts.
    pub fn latest_run(&self, name: &str) -> Option<&ContainerRun> {
        self.runs_of(name).next()
    }

    pub fn run(&self, id: &str) -> Option<&ContainerRun> {
        self.runs.iter().find(|run| run.id == id)
    }

    pub fn tracked_mut(&mut self, id: &str) -> Option<&mut TrackedState> {
        let run = self.runs.iter_mut().find(|run| run.id == id)?;
        Some(&mut run.tracked)
    }

    /// Restores the order that the look-ups rely on, and frees spare capacity.
    pub fn sort(&mut self) {
        self.sandboxes
            .sort_by_key(|sandbox| Reverse((sandbox.attempt, sandbox.created_at)));
        self.runs.sort_by(|a, b| {
            a.name
                .cmp(&b.name)
                .then(b.attempt.cmp(&a.attempt))
                .then(a.removed.cmp(&b.removed))
        });
        self.sandboxes.shrink_to_fit();
        self.runs.shrink_to_fit();
    }
}
