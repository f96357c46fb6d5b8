//! Starts a task for each action of a plan that can begin.

use std::{collections::HashSet, sync::Arc};

use plimsoll_node_pod::{PodEvents, downward::Addresses};
use plimsoll_node_stats::PodStartTimer;
use tokio::time::Instant;

use super::message::{Inbox, Message};
use crate::pod::{
    action::Action,
    execute::{ActionTask, Executor, tracker::ActionTracker},
    state::PodState,
};

pub struct ActionRunner {
    executor: Arc<Executor>,
    inbox: Inbox,
    pub tracker: ActionTracker,
}

impl ActionRunner {
    pub fn new(executor: &Arc<Executor>, inbox: &Inbox) -> Self {
        Self {
            executor: executor.clone(),
            inbox: inbox.clone(),
            tracker: ActionTracker::default(),
        }
    }

    /// Begins those of the `wanted` actions that are neither under way nor backing off. Each sends
    /// [`Message::ActionEnded`].
    pub fn begin(
        &mut self,
        wanted: Vec<Action>,
        state: &PodState,
        events: &PodEvents,
        addresses: &Addresses,
        start_timer: &PodStartTimer,
        now: Instant,
    ) {
        let begun = self.tracker.begin(wanted, state.termination.is_some(), now);
        if begun.is_empty() {
            return;
        }
        let observed = Arc::new(state.observed.clone());
        for (action, cancel) in begun {
            let task = ActionTask {
                events: match action.container() {
                    Some(name) => events.for_container(name),
                    None => events.clone(),
                },
                observed: observed.clone(),
                addresses: addresses.clone(),
                cancel,
                start_timer: start_timer.clone(),
            };
            let executor = self.executor.clone();
            let inbox = self.inbox.clone();
            tokio::spawn(async move {
                let outcome = executor.execute(&action, &task).await;
                let _ = inbox.send(Message::ActionEnded(Box::new((action, outcome))));
            });
        }
    }

    /// The names of the containers whose last start failed.
    pub fn failing_starts(&self) -> HashSet<&str> {
        let starts = self
            .tracker
            .failures()
            .filter_map(|failed| failed.as_start());
        starts.map(|start| start.name.as_str()).collect()
    }

    /// Why the last resize failed, if it did.
    pub fn resize_error(&self) -> Option<&str> {
        let mut failures = self.tracker.failures();
        let resize = failures.find(|failed| matches!(failed.action, Action::Resize { .. }))?;
        Some(&resize.failure.message)
    }
}
