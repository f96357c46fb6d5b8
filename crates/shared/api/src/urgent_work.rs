//! Lets work that can wait step aside for work that someone is waiting on.

use std::time::Duration;

use tokio::{sync::watch, time::Instant};

/// A pause shorter than this, as between two calls of one pod's start, doesn't end a rush.
const LULL: Duration = Duration::from_millis(30);

#[derive(Clone, Copy, Default)]
struct State {
    running: usize,
    last_end: Option<Instant>,
}

/// On for as long as any urgent work is under way.
#[derive(Clone, Default)]
pub struct UrgentWork(watch::Sender<State>);

/// UrgentGuard work, until it is dropped.
pub struct UrgentGuard(UrgentWork);

impl UrgentWork {
    pub fn begin(&self) -> UrgentGuard {
        self.0.send_modify(|state| state.running += 1);
        UrgentGuard(self.clone())
    }

    pub fn is_active(&self) -> bool {
        let state = *self.0.borrow();
        state.running > 0 || state.last_end.is_some_and(|end| end.elapsed() < LULL)
    }

    pub async fn finished(&self) {
        while self.is_active() {
            let _ = self
                .0
                .subscribe()
                .wait_for(|state| state.running == 0)
                .await;
            tokio::time::sleep(LULL).await;
        }
    }
}

impl Drop for UrgentGuard {
    fn drop(&mut self) {
        self.0.0.send_modify(|state| {
            *state = State {
                running: state.running - 1,
                last_end: Some(Instant::now()),
            }
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn short_pauses_do_not_end_it() {
        let (urgent_work, start) = (UrgentWork::default(), Instant::now());
        let work = async {
            for _ in 0..10 {
                let urgent = urgent_work.begin();
                tokio::time::sleep(LULL * 3).await;
                drop(urgent);
                tokio::time::sleep(LULL / 3).await;
            }
        };
        let over = async {
            urgent_work.finished().await;
            start.elapsed()
        };
        let ((), waited) = tokio::join!(biased; work, over);
        assert_eq!(waited, LULL * 34);
    }
}
