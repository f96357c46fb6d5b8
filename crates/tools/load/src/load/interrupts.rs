//! Ctrl-C, `kill` and a closed terminal, each of which waits its turn.

use std::{pin::pin, time::Duration};

use anyhow::Result;
use tokio::signal::unix::{Signal, SignalKind, signal};

/// So that a signal that is sent twice, or a short `--timeout`, leaves nothing behind in a cluster
/// that answers.
const GRACE: Duration = Duration::from_secs(5);

pub struct Interrupts([Signal; 3]);

impl Interrupts {
    pub fn catch() -> Result<Self> {
        Ok(Self([
            signal(SignalKind::interrupt())?,
            signal(SignalKind::terminate())?,
            signal(SignalKind::hangup())?,
        ]))
    }

    pub async fn next(&mut self) {
        let [interrupt, terminate, hangup] = &mut self.0;
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
            _ = hangup.recv() => {}
        }
    }

    /// `None` if a signal came before `work` was done.
    pub async fn allow<T>(&mut self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            done = work => Some(done),
            () = self.next() => None,
        }
    }
}

/// What `work` gave, unless it outlasted `stop` by more than a moment, and whether `stop` came.
pub async fn with_grace<T>(
    work: impl Future<Output = T>,
    stop: impl Future<Output = ()>,
) -> (Option<T>, bool) {
    let mut work = pin!(work);
    tokio::select! {
        done = &mut work => (Some(done), false),
        () = stop => (tokio::time::timeout(GRACE, work).await.ok(), true),
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::sleep;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn work_gets_a_moment_more_after_the_stop() {
        for (seconds, outcome) in [
            (1, (Some(()), false)),
            (4, (Some(()), true)),
            (60, (None, true)),
        ] {
            assert_eq!(
                with_grace(
                    sleep(Duration::from_secs(seconds)),
                    sleep(Duration::from_secs(2))
                )
                .await,
                outcome
            );
        }
    }
}
