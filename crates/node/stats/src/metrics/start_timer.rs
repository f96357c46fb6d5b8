//! Times a pod's first start, in phases that add up to the whole.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use plimsoll_base::lock;
use tokio::time::Instant;

/// The values of the `phase` label, in the order of a start.
pub const START_PHASES: [&str; 4] = ["volumes", "sandbox", "image", "containers"];

/// Times one pod's start. Clones share the times, and a stopped timer holds no memory.
#[derive(Clone)]
pub struct PodStartTimer(Option<Arc<Mutex<Times>>>);

struct Times {
    seen: Instant,
    volumes: Option<Instant>,
    sandbox: Option<Instant>,
    /// For how long, up to `counted`, at least one container has waited for its image.
    image: Duration,
    counted: Instant,
    /// How many containers are waiting for an image.
    waiting: u32,
}

impl PodStartTimer {
    /// Starts timing, when the agent first sees the pod.
    pub fn start() -> Self {
        let now = Instant::now();
        let times = Times {
            seen: now,
            volumes: None,
            sandbox: None,
            image: Duration::ZERO,
            counted: now,
            waiting: 0,
        };
        Self(Some(Arc::new(Mutex::new(times))))
    }

    pub fn volumes_ready(&self) {
        self.change(|times, now| times.volumes = times.volumes.or(Some(now)));
    }

    pub fn sandbox_ready(&self) {
        self.change(|times, now| times.sandbox = times.sandbox.or(Some(now)));
    }

    /// Counts the time that `work` takes as a wait for an image.
    pub async fn time_image_pull<T>(&self, work: impl Future<Output = T>) -> T {
        self.change(|times, _| times.waiting += 1);
        let result = work.await;
        self.change(|times, _| times.waiting -= 1);
        result
    }

    /// Returns the length of each of the [`START_PHASES`], or `None` if the start wasn't seen
    /// whole.
    pub(super) fn stop(&mut self) -> Option<[Duration; 4]> {
        let shared = self.0.take()?;
        let times = lock(&shared);
        let volumes = times.volumes?;
        let sandbox = times.sandbox?;
        Some([
            volumes - times.seen,
            sandbox - volumes,
            times.image,
            sandbox.elapsed().saturating_sub(times.image),
        ])
    }

    /// Brings the wait for images up to date, and then applies `change`.
    fn change(&self, change: impl FnOnce(&mut Times, Instant)) {
        if let Some(mut times) = self.0.as_deref().map(lock) {
            let now = Instant::now();
            let since = now - std::mem::replace(&mut times.counted, now);
            if times.waiting > 0 {
                times.image += since;
            }
            change(&mut times, now);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn pulls_side_by_side_count_once_and_a_pod_is_timed_once() {
        let pass = |seconds| tokio::time::sleep(Duration::from_secs(seconds));
        let mut timer = PodStartTimer::start();
        pass(1).await;
        timer.volumes_ready();
        pass(2).await;
        timer.volumes_ready();
        timer.sandbox_ready();
        tokio::join!(
            timer.time_image_pull(pass(3)),
            timer.time_image_pull(pass(5))
        );
        pass(4).await;
        assert_eq!(timer.stop(), Some([1, 2, 5, 4].map(Duration::from_secs)));
        assert_eq!(timer.stop(), None);
    }

    #[test]
    fn an_adopted_pod_is_not_timed() {
        let mut timer = PodStartTimer::start();
        timer.volumes_ready();
        assert_eq!(timer.stop(), None);
    }
}
