//! The node's pressure conditions, shared with the code that reports them and that admits pods.

use std::time::Duration;

use tokio::{sync::watch, time::Instant};

use crate::policy::pressure::{ConditionState, NodePressure};

/// The least time for which [`PressureConditions::raise`] keeps a condition true. By then every
/// signal has been measured.
const MIN_RAISED_TIME: Duration = Duration::from_secs(5);

/// The current MemoryPressure, DiskPressure and PIDPressure conditions. Clones share one state.
#[derive(Clone)]
pub struct PressureConditions {
    state: watch::Sender<ConditionState>,
    transition: Duration,
}

impl PressureConditions {
    /// A condition stays true for the `transition` period after its cause has gone.
    pub fn new(transition: Duration) -> Self {
        Self {
            state: watch::Sender::default(),
            transition,
        }
    }

    pub fn current(&self) -> NodePressure {
        self.state.borrow().current
    }

    /// Returns once the conditions differ from `known`.
    pub async fn changed_from(&self, known: NodePressure) {
        let mut updates = self.state.subscribe();
        // The wait can't fail, since `self` keeps the channel open.
        let _ = updates.wait_for(|state| state.current != known).await;
    }

    /// Sets conditions as if their thresholds had just been met. At its start, the agent passes the
    /// conditions on the Node object, so that a restart doesn't cut a transition period short.
    pub fn raise(&self, raised: NodePressure) {
        let until = Instant::now() + self.transition.max(MIN_RAISED_TIME);
        self.state
            .send_if_modified(|state| state.extend(raised, until));
    }

    /// Records which conditions have a threshold that is met at `now`.
    pub(crate) fn update(&self, met: NodePressure, now: Instant) {
        self.state
            .send_if_modified(|state| state.update(met, now, self.transition));
    }
}
