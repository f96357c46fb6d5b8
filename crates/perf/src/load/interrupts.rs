//! Ctrl-C, `kill` and a closed terminal, each of which waits its turn.

use anyhow::Result;
use tokio::signal::unix::{Signal, SignalKind, signal};

pub struct Interrupts([Signal; 3]);

impl Interrupts {
    pub fn catch() -> Result<Self> {
        Ok(Self([signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?, signal(SignalKind::hangup())?]))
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
