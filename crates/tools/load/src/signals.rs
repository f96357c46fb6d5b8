//! Catches Ctrl-C, `kill` and a closed terminal, so that the command can clean up before it ends.

use std::pin::pin;
use std::time::Duration;

use anyhow::Result;
use tokio::signal::unix::{Signal, SignalKind, signal};

/// A clean-up may go on for this long after it is told to stop. So a signal that is sent twice, or
/// a short `--timeout`, leaves nothing behind in a cluster that answers.
const GRACE_PERIOD: Duration = Duration::from_secs(5);

/// While this exists, a signal doesn't end the process. It is kept until it is awaited.
pub struct Signals {
    interrupt: Signal,
    terminate: Signal,
    hangup: Signal,
}

impl Signals {
    pub fn catch() -> Result<Self> {
        Ok(Self {
            interrupt: signal(SignalKind::interrupt())?,
            terminate: signal(SignalKind::terminate())?,
            hangup: signal(SignalKind::hangup())?,
        })
    }

    /// Waits for any of the signals.
    pub async fn next(&mut self) {
        tokio::select! {
            _ = self.interrupt.recv() => {}
            _ = self.terminate.recv() => {}
            _ = self.hangup.recv() => {}
        }
    }

    /// Runs `work`, or returns `None` if a signal comes first.
    pub async fn interruptible<T>(&mut self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            done = work => Some(done),
            () = self.next() => None,
        }
    }
}

/// When work finished, relative to the request to stop it.
#[derive(Debug, PartialEq)]
pub enum Finish<T> {
    InTime(T),
    DuringGrace(T),
    Abandoned,
}

/// Runs `work` until `stop` completes, and for a short grace period after that.
pub async fn with_grace<T>(
    work: impl Future<Output = T>,
    stop: impl Future<Output = ()>,
) -> Finish<T> {
    let mut work = pin!(work);
    tokio::select! {
        done = &mut work => return Finish::InTime(done),
        () = stop => {}
    }
    match tokio::time::timeout(GRACE_PERIOD, work).await {
        Ok(done) => Finish::DuringGrace(done),
        Err(_) => Finish::Abandoned,
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::sleep;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn work_gets_a_moment_more_after_the_stop() {
        let cases = [
            (1, Finish::InTime(())),
            (4, Finish::DuringGrace(())),
            (60, Finish::Abandoned),
        ];
        for (seconds, expected) in cases {
            let work = sleep(Duration::from_secs(seconds));
            let stop = sleep(Duration::from_secs(2));
            assert_eq!(with_grace(work, stop).await, expected);
        }
    }
}
