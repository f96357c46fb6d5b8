//! Lets background work, such as writing events, wait for work that a user is waiting on, such as
//! starting a pod.

use std::time::Duration;

use tokio::{sync::watch, time::Instant};

/// Urgent work counts as running for this long after it ends, to bridge the gap between two calls
/// of one pod's start.
const QUIET_PERIOD: Duration = Duration::from_millis(30);

#[derive(Clone, Copy, Default)]
struct State {
    running: usize,
    last_end: Option<Instant>,
}

/// Counts the urgent work that is running. Clones share the count.
#[derive(Clone, Default)]
pub struct UrgentWork(watch::Sender<State>);

/// Counts as one piece of urgent work until it is dropped.
pub struct UrgentGuard(UrgentWork);

impl UrgentWork {
    pub fn begin(&self) -> UrgentGuard {
        self.0.send_modify(|state| state.running += 1);
        UrgentGuard(self.clone())
    }

    /// Whether any urgent work is running, or has only just ended.
    pub fn is_active(&self) -> bool {
        let state = *self.0.borrow();
        state.running > 0
            || state
                .last_end
                .is_some_and(|end| end.elapsed() < QUIET_PERIOD)
    }

    /// Waits until no urgent work is active.
    pub async fn finished(&self) {
        while self.is_active() {
            let _ = self
                .0
                .subscribe()
                .wait_for(|state| state.running == 0)
                .await;
            tokio::time::sleep(QUIET_PERIOD).await;
        }
    }
}

impl Drop for UrgentGuard {
    fn drop(&mut self) {
        let UrgentWork(state) = &self.0;
        state.send_modify(|state| {
            state.running -= 1;
            state.last_end = Some(Instant::now());
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn short_pauses_do_not_end_it() {
        let urgent_work = UrgentWork::default();
        let start = Instant::now();
        let work = async {
            for _ in 0..10 {
                let urgent = urgent_work.begin();
                tokio::time::sleep(QUIET_PERIOD * 3).await;
                drop(urgent);
                tokio::time::sleep(QUIET_PERIOD / 3).await;
            }
        };
        let over = async {
            urgent_work.finished().await;
            start.elapsed()
        };
        let ((), waited) = tokio::join!(biased; work, over);
        assert_eq!(waited, QUIET_PERIOD * 34);
    }
}
