//! When the balancer gives up an API server's connections. It does no I/O, and reads no clock.
//!
//! A cut makes every client dial and list anew. If the server was only short of CPU, that load
//! fails the next probes too, so a server that was just cut gets more time.

use std::time::{Duration, Instant};

/// Two failed probes take under 5 seconds, which leaves a leader time to renew elsewhere.
const FAILURES: u32 = 2;
/// A server that has lost its etcd member looks like a slow one, and a leader may hold its Lease
/// elsewhere while its work hangs here. With this grace it is cut within 15 seconds, which is no
/// longer than the Lease would last.
const GRACE: Duration = Duration::from_secs(10);
/// With no failure for this long, a cut is forgotten.
const CALM: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Probe {
    Ready,
    /// It said no, or took too long.
    NotReady,
    /// Its port takes no connection, which a kernel manages however busy the server is.
    Gone,
    /// It is idle, and a better one is well.
    NotAsked,
}

pub struct Standing {
    /// Failed probes in a row. One that isn't probed counts as failed.
    failures: u32,
    is_gone: bool,
    /// When the last run of failures began and when it was last added to.
    failing: Option<(Instant, Instant)>,
    has_grace: bool,
}

impl Standing {
    pub fn unknown() -> Self {
        Self {
            failures: FAILURES,
            is_gone: false,
            failing: None,
            has_grace: false,
        }
    }

    pub fn note(&mut self, probe: Probe, now: Instant) {
        if self
            .failing
            .take_if(|(_, last)| now - *last >= CALM)
            .is_some()
        {
            self.has_grace = false;
        }
        self.is_gone = probe == Probe::Gone;
        match probe {
            Probe::Ready => self.failures = 0,
            Probe::NotAsked => self.failures = FAILURES,
            Probe::NotReady | Probe::Gone => {
                let began = self
                    .failing
                    .filter(|_| self.failures > 0)
                    .map_or(now, |(began, _)| began);
                (self.failures, self.failing) =
                    ((self.failures + 1).min(FAILURES), Some((began, now)));
            }
        }
    }

    pub fn is_well(&self) -> bool {
        self.failures == 0
    }

    pub fn is_in_doubt(&self) -> bool {
        (1..FAILURES).contains(&self.failures)
    }

    /// Whether its connections should end, given that another server is well.
    pub fn is_given_up(&self) -> bool {
        let is_overdue = |(began, last)| self.is_gone || !self.has_grace || last - began >= GRACE;
        self.failures >= FAILURES && self.failing.is_some_and(is_overdue)
    }

    pub fn note_cut(&mut self) {
        self.has_grace |= !self.is_gone;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Clock(Standing, Instant);

    impl Clock {
        fn new() -> Self {
            Self(Standing::unknown(), Instant::now())
        }

        fn probe(&mut self, probe: Probe) {
            self.1 += Duration::from_secs(2);
            self.0.note(probe, self.1);
        }

        /// How many failures in a row lead to a cut.
        fn outage(&mut self, failure: Probe) -> usize {
            self.probe(Probe::Ready);
            let count = (1..100).find(|_| {
                self.probe(failure);
                self.0.is_given_up()
            });
            self.0.note_cut();
            count.unwrap()
        }
    }

    #[test]
    fn a_server_that_was_cut_gets_more_time_but_never_more_than_that() {
        let mut clock = Clock::new();
        assert!(!clock.0.is_given_up(), "it has yet to be asked");
        assert_eq!(
            [(); 4].map(|()| clock.outage(Probe::NotReady)),
            [2, 6, 6, 6]
        );
    }

    #[test]
    fn one_that_is_gone_gets_none_and_earns_none() {
        let mut clock = Clock::new();
        let outages =
            [Probe::Gone, Probe::NotReady, Probe::Gone].map(|failure| clock.outage(failure));
        assert_eq!(outages, [2, 2, 2]);
    }

    #[test]
    fn short_stalls_are_outlasted_for_as_long_as_they_recur_and_calm_ends_the_grace() {
        let mut clock = Clock::new();
        clock.outage(Probe::NotReady);
        for probe in [
            Probe::Ready,
            Probe::NotReady,
            Probe::NotReady,
            Probe::NotReady,
        ]
        .repeat(50)
        {
            clock.probe(probe);
            assert!(!clock.0.is_given_up());
        }
        (0..30).for_each(|_| clock.probe(Probe::Ready));
        assert_eq!(clock.outage(Probe::NotReady), 2);
    }
}
