//! The time at which a worker must run again although no event has woken it.

use tokio::time::Instant;

/// The earliest of the times that were given to it, if any.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct WakeUp(Option<Instant>);

impl WakeUp {
    pub fn no_later_than(&mut self, time: impl Into<Option<Instant>>) {
        self.0 = self.0.into_iter().chain(time.into()).min();
    }

    pub fn time(self) -> Option<Instant> {
        self.0
    }
}
