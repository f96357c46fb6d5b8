//! The node's pressure conditions, for those who show them and those who admit pods by them.

use std::time::Duration;

use tokio::{sync::watch, time::Instant};

use crate::decide::pressure::{Hold, NodePressure};

/// A condition that no threshold raised holds at least this long, by when every signal has been
/// measured.
const LEAST_RAISED: Duration = Duration::from_secs(5);

/// Clones share one state.
#[derive(Clone)]
pub struct PressureConditions {
    state: watch::Sender<Hold>,
    transition: Duration,
}

impl PressureConditions {
    /// A condition stays for `transition` after its cause has gone.
    pub fn new(transition: Duration) -> Self {
        Self {
            state: watch::Sender::default(),
            transition,
        }
    }

    pub fn current(&self) -> NodePressure {
        self.state.borrow().shown
    }

    /// Returns once the conditions differ from `known`.
    pub async fn changed_from(&self, known: NodePressure) {
        drop(
            self.state
                .subscribe()
                .wait_for(|hold| hold.shown != known)
                .await,
        );
    }

    /// Raises conditions as if their causes had just been seen. With what the Node shows, this
    /// carries on from the agent that ran before.
    pub fn raise(&self, raised: NodePressure) {
        self.state.send_if_modified(|hold| {
            hold.extend(raised, Instant::now() + self.transition.max(LEAST_RAISED))
        });
    }

    pub(crate) fn note(&self, met: NodePressure, now: Instant) {
        self.state
            .send_if_modified(|hold| hold.note(met, now, self.transition));
    }
}
