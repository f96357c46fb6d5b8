//! Counts the runtime calls that are made for pods, and records an event when one hangs.

use std::{sync::Arc, time::Duration};

use plimsoll_cri::{CallObserver, RuntimeClient};
use plimsoll_node_pod::PodEvents;
use plimsoll_node_stats::StatsProvider;

/// Gives out runtime clients whose calls show in the `kubelet_runtime_operations` metrics.
#[derive(Clone)]
pub struct InstrumentedRuntime {
    pub client: RuntimeClient,
    pub stats: Arc<StatsProvider>,
}

impl InstrumentedRuntime {
    /// A client for calls on behalf of the pod or the container that `events` is about.
    pub fn for_pod(&self, events: &PodEvents) -> RuntimeClient {
        self.client.with_observer(PodCallObserver {
            events: events.clone(),
            stats: self.stats.clone(),
        })
    }
}

struct PodCallObserver {
    events: PodEvents,
    stats: Arc<StatsProvider>,
}

impl CallObserver for PodCallObserver {
    fn stuck(&self, method: &'static str, waited: Duration) {
        let subject = match self.events.container() {
            Some(name) => format!("container {name}"),
            None => "the pod".into(),
        };
        let waited = waited.as_secs();
        let message = format!("The runtime has not answered {method} for {subject} in {waited} s");
        self.events.warning("RuntimeStuck", message);
    }

    fn finished(&self, method: &'static str, succeeded: bool, took: Duration) {
        self.stats
            .metrics
            .record_runtime_operation(method, succeeded, took);
    }
}
