//! What there is of a pod in the runtime, with what its worker has learnt about each part.

use std::path::PathBuf;

use jiff::Timestamp;
use plimsoll_cri::v1::LinuxContainerUser;
use tokio::time::Instant;

use super::probes::Kind;
use crate::{runtime::survey::Fingerprint, spec::resources::ResourceAllocation};

#[derive(Clone, Debug, Default)]
pub struct Observed {
    /// Newest first.
    pub sandboxes: Vec<Sandbox>,
    /// By the container's name, and then newest first.
    pub instances: Vec<Instance>,
    pub fingerprint: Fingerprint,
    /// How many processes the kernel had killed in the runs that are over. `None` before the first
    /// look.
    pub past_kills: Option<u64>,
}

#[derive(Clone, Debug, Default)]
pub struct Sandbox {
    pub id: String,
    pub attempt: u32,
    pub created_at: Timestamp,
    /// Whether containers can run in it: the runtime calls it ready, and it has the network that
    /// the pod asks for.
    pub ready: bool,
    pub pid: Option<i32>,
    pub ips: Vec<String>,
    /// Whether we have stopped it. One that died by itself still holds its addresses.
    pub stopped: bool,
}

/// One run of a container.
#[derive(Clone, Debug, Default)]
pub struct Instance {
    pub id: String,
    pub name: String,
    pub sandbox: String,
    /// The restart count.
    pub attempt: u32,
    /// How many short runs came straight before this one.
    pub crashes: u32,
    pub state: State,
    pub started_at: Option<Timestamp>,
    pub pid: Option<i32>,
    /// The image, as the pod named it.
    pub image: String,
    /// The image's name and digest, as the runtime has them.
    pub image_shown: String,
    pub image_id: String,
    pub log: PathBuf,
    pub message_file: Option<PathBuf>,
    pub user: Option<LinuxContainerUser>,
    /// The runtime no longer has it. The record keeps a finished container from running again.
    pub gone: bool,
    pub notes: Notes,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum State {
    #[default]
    Created,
    Running,
    Exited(Exit),
    Unknown,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Exit {
    pub code: i32,
    pub reason: String,
    pub message: String,
    pub at: Option<Timestamp>,
}

impl Exit {
    /// For a container that vanished, in upstream's words.
    pub fn unknown(at: Option<Timestamp>) -> Self {
        let message = "The container could not be located when the pod was terminated".into();
        Self {
            code: 137,
            reason: "ContainerStatusUnknown".into(),
            message,
            at,
        }
    }
}

/// What the runtime doesn't record. After a restart of the agent, [`super::adopt`] recovers it from
/// the pod's status.
#[derive(Clone, Debug, Default)]
pub struct Notes {
    /// The requests and limits that it runs with.
    pub size: ResourceAllocation,
    /// Whether it ran before this worker did.
    pub adopted: bool,
    /// Whether the runtime gave us a final answer about its start.
    pub start_answered: bool,
    pub post_start_done: bool,
    /// The verdicts of its startup and readiness probes, once there are any.
    pub started: Option<bool>,
    pub ready: Option<bool>,
    pub unhealthy: Option<Unhealthy>,
    pub stopping_since: Option<Instant>,
    pub pre_stop_done: bool,
}

impl Notes {
    /// A hook that we ran again after an earlier agent may fail only because it ran before.
    /// kubelet, which never repeats one, would keep that container.
    pub fn post_start_failed(&mut self) {
        if self.adopted {
            self.post_start_done = true;
        } else {
            self.unhealthy = Some(Unhealthy::PostStart);
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Unhealthy {
    Probe(Kind),
    PostStart,
}

impl Instance {
    pub fn exit(&self) -> Option<&Exit> {
        match &self.state {
            State::Exited(exit) => Some(exit),
            _ => None,
        }
    }

    /// Whether it may have processes.
    pub fn is_live(&self) -> bool {
        matches!(self.state, State::Running | State::Unknown)
    }

    /// Whether it never ran and never failed to: it is only created, or its start was cut short by
    /// the end of the agent or the runtime. Such a run doesn't count.
    pub fn is_abortive(&self) -> bool {
        let failed_to_start = self.notes.start_answered && self.exit().is_some();
        !(self.started_at.is_some() || self.is_live() || self.gone || failed_to_start)
    }
}

impl Observed {
    /// The sandbox in which containers can start.
    pub fn sandbox(&self) -> Option<&Sandbox> {
        self.sandboxes.first().filter(|sandbox| sandbox.ready)
    }

    /// The runs of one container that count, newest first.
    pub fn runs(&self, name: &str) -> impl Iterator<Item = &Instance> {
        self.named(name).filter(|instance| !instance.is_abortive())
    }

    /// The same, with the abortive runs.
    pub fn named(&self, name: &str) -> impl Iterator<Item = &Instance> {
        let first = self
            .instances
            .partition_point(|instance| *instance.name < *name);
        self.instances
            .iter()
            .skip(first)
            .take_while(move |instance| instance.name == name)
    }

    pub fn named_mut(&mut self, name: &str) -> impl Iterator<Item = &mut Instance> {
        let first = self
            .instances
            .partition_point(|instance| *instance.name < *name);
        self.instances
            .iter_mut()
            .skip(first)
            .take_while(move |instance| instance.name == name)
    }

    pub fn latest(&self, name: &str) -> Option<&Instance> {
        self.runs(name).next()
    }

    pub fn notes(&mut self, id: &str) -> Option<&mut Notes> {
        self.instances
            .iter_mut()
            .find(|instance| instance.id == id)
            .map(|instance| &mut instance.notes)
    }

    pub fn sort(&mut self) {
        self.sandboxes
            .sort_by_key(|sandbox| std::cmp::Reverse((sandbox.attempt, sandbox.created_at)));
        self.instances
            .sort_by(|a, b| (&a.name, b.attempt, a.gone).cmp(&(&b.name, a.attempt, b.gone)));
        self.sandboxes.shrink_to_fit();
        self.instances.shrink_to_fit();
    }
}
