//! What the tasks that work for a pod report to its worker.

use plimsoll_node_volumes::PodVolumeStatus;
use tokio::sync::mpsc;

use crate::pod::{
    action::{Action, ActionOutcome},
    probes::ProbeKind,
    status::write::WriteResult,
};

/// Sending fails only once the worker has ended, when nothing needs the message any more.
pub type Inbox = mpsc::UnboundedSender<Message>;

pub enum Message {
    /// The process of the sandbox or container with this ID has ended, or there is none to watch.
    MayHaveExited(String),
    /// A probe of the container with this ID has reached its success or failure threshold.
    Probed {
        id: String,
        kind: ProbeKind,
        passed: bool,
    },
    /// The name of the handler that the pod's RuntimeClass stands for.
    RuntimeHandler(String),
    Volumes(PodVolumeStatus),
    /// The task that keeps the volumes up has ended, so they can be removed.
    VolumeTaskEnded,
    /// Boxed, since every pod's channel keeps room for several messages.
    ActionEnded(Box<(Action, ActionOutcome)>),
    StatusWritten(WriteResult),
}
