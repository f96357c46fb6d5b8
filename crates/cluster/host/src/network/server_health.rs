//! When the balancer cuts an API server's connections. It does no I/O, and reads no clock.
//!
//! A cut makes every client reconnect and list again. If the server was only short of CPU, that
//! load makes the next probes fail too. So a server that was recently cut gets a grace period
//! before its next cut.

use std::time::{Duration, Instant};

/// This many failed probes in a row lead to a cut. Two take under 5 seconds, which leaves a leader
/// time to renew its Lease through another server.
const FAILURES: u32 = 2;
/// How much longer a server that was recently cut may fail before it is cut again.
///
/// It can't be much longer. A server that has lost its etcd member looks like a slow one, and a
/// leader's work may hang on it while the leader renews its Lease through another. With the time
/// that probes take, the cut comes within 15 seconds, which is how long a Lease lasts.
const GRACE: Duration = Duration::from_secs(10);
/// After this long with no failure, an earlier cut is forgotten.
const FORGET_AFTER: Duration = Duration::from_secs(60);

/// What the balancer learned about a server in one round of probes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ProbeOutcome {
    Ready,
    /// `/readyz` failed, or took too long.
    NotReady,
    /// Its port accepts no connection. The kernel accepts them however busy a server is, so it
    /// isn't merely slow.
    Gone,
    /// It wasn't probed, because it has no connections and a preferred server is healthy.
    NotAsked,
}

/// The recent probes of one API server.
pub struct ServerHealth {
    /// The failed probes in a row. A server that isn't probed counts as failed.
    failures: u32,
    is_gone: bool,
    /// The latest run of failures.
    failing: Option<FailureRun>,
    has_grace: bool,
}

#[derive(Clone, Copy)]
struct FailureRun {
    first: Instant,
    last: Instant,
}

impl ServerHealth {
    pub fn unknown() -> Self {
        Self {
            failures: FAILURES,
            is_gone: false,
            failing: None,
            has_grace: false,
        }
    }

    pub fn record(&mut self, outcome: ProbeOutcome, now: Instant) {
        if self
            .failing
            .is_some_and(|run| now - run.last >= FORGET_AFTER)
        {
            self.failing = None;
            self.has_grace = false;
        }
        self.is_gone = outcome == ProbeOutcome::Gone;
        match outcome {
            ProbeOutcome::Ready => self.failures = 0,
            ProbeOutcome::NotAsked => self.failures = FAILURES,
            ProbeOutcome::NotReady | ProbeOutcome::Gone => {
                let first = match self.failing {
                    Some(run) if self.failures > 0 => run.first,
                    _ => now,
                };
                self.failing = Some(FailureRun { first, last: now });
                self.failures = (self.failures + 1).min(FAILURES);
            }
        }
    }

    pub fn is_healthy(&self) -> bool {
        self.failures == 0
    }

    /// Whether it has failed, but not yet often enough for a cut.
    pub fn is_in_doubt(&self) -> bool {
        (1..FAILURES).contains(&self.failures)
    }

    /// Whether to cut its connections, provided that another server is healthy.
    pub fn should_cut(&self) -> bool {
        let is_overdue =
            |run: FailureRun| self.is_gone || !self.has_grace || run.last - run.first >= GRACE;
        self.failures >= FAILURES && self.failing.is_some_and(is_overdue)
    }

    pub fn record_cut(&mut self) {
        self.has_grace |= !self.is_gone;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A server that is probed every two seconds.
    struct Probed {
        health: ServerHealth,
        now: Instant,
    }

    impl Probed {
        fn new() -> Self {
            Self {
                health: ServerHealth::unknown(),
                now: Instant::now(),
            }
        }

        fn probe(&mut self, probe: ProbeOutcome) {
            self.now += Duration::from_secs(2);
            self.health.record(probe, self.now);
        }

        /// How many failures in a row lead to a cut.
        fn outage(&mut self, failure: ProbeOutcome) -> usize {
            self.probe(ProbeOutcome::Ready);
            let count = (1..100).find(|_| {
                self.probe(failure);
                self.health.should_cut()
            });
            self.health.record_cut();
            count.unwrap()
        }
    }

    #[test]
    fn a_server_that_was_cut_gets_more_time_but_never_more_than_that() {
        let mut server = Probed::new();
        assert!(!server.health.should_cut(), "it has yet to be asked");
        assert_eq!(
            [(); 4].map(|()| server.outage(ProbeOutcome::NotReady)),
            [2, 6, 6, 6]
        );
    }

    #[test]
    fn one_that_is_gone_gets_none_and_earns_none() {
        let mut server = Probed::new();
        let outages = [
            ProbeOutcome::Gone,
            ProbeOutcome::NotReady,
            ProbeOutcome::Gone,
        ]
        .map(|failure| server.outage(failure));
        assert_eq!(outages, [2, 2, 2]);
    }

    #[test]
    fn short_stalls_are_outlasted_for_as_long_as_they_recur_and_calm_ends_the_grace() {
        let mut server = Probed::new();
        server.outage(ProbeOutcome::NotReady);
        for probe in [
            ProbeOutcome::Ready,
            ProbeOutcome::NotReady,
            ProbeOutcome::NotReady,
            ProbeOutcome::NotReady,
        ]
        .repeat(50)
        {
            server.probe(probe);
            assert!(!server.health.should_cut());
        }
        for _ in 0..30 {
            server.probe(ProbeOutcome::Ready);
        }
        assert_eq!(server.outage(ProbeOutcome::NotReady), 2);
    }
}
