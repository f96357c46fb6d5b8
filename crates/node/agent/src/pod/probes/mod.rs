//! Probes: one task for each, with one try in flight, on a schedule of its own.

mod attempt;
mod dial;
mod error;
pub mod http;
mod lookup;
#[cfg(test)]
mod network_tests;
mod tls;
mod url;
mod write_first;

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Container, Probe};
use plimsoll_node_pod::{PodExt, after, seconds};
use plimsoll_node_stats::ProbeResult;
use tokio::time::Instant;

use self::attempt::Answer;
pub use self::error::ProbeError;
use crate::context::Scope;

/// Until a new container is first ready it is tried this soon again, then twice as late each time.
const EAGER: Duration = Duration::from_millis(25);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    Startup,
    Readiness,
    Liveness,
}

impl Kind {
    pub fn of(self, container: &Container) -> Option<&Probe> {
        match self {
            Self::Startup => container.startup_probe.as_ref(),
            Self::Readiness => container.readiness_probe.as_ref(),
            Self::Liveness => container.liveness_probe.as_ref(),
        }
    }
}

pub struct Prober {
    pub scope: Scope,
    pub kind: Kind,
    pub id: String,
    pub ip: String,
    pub started_at: Timestamp,
    /// Whether an earlier agent found the container well. Its schedule then simply goes on.
    pub settled: bool,
}

/// Counts like results in a row.
#[derive(Default)]
struct Streak {
    passed: bool,
    length: i32,
}

impl Streak {
    /// The verdict, once the streak is long enough for one.
    fn add(&mut self, passed: bool, probe: &Probe) -> Option<bool> {
        self.length = if passed == self.passed {
            self.length.saturating_add(1)
        } else {
            1
        };
        self.passed = passed;
        let needed = if passed {
            positive(probe.success_threshold, 1)
        } else {
            positive(probe.failure_threshold, 3)
        };
        (self.length >= needed).then_some(passed)
    }
}

fn positive(value: Option<i32>, default: i32) -> i32 {
    value.filter(|value| *value > 0).unwrap_or(default)
}

impl Prober {
    fn count(&self, container: &str, answer: &Answer, took: Duration) {
        let kind = match self.kind {
            Kind::Startup => "Startup",
            Kind::Readiness => "Readiness",
            Kind::Liveness => "Liveness",
        };
        let result = match answer {
            Answer::Passed | Answer::Doubtful(_) => ProbeResult::Successful,
            Answer::Failed(_) => ProbeResult::Failed,
            Answer::Unknown(_) => ProbeResult::Unknown,
        };
        self.scope.context.stats.metrics.record_probe(
            self.scope.pod.uid(),
            container,
            kind,
            result,
            took,
        );
    }

    /// Tells `report` of each change of verdict.
    pub async fn run(self, report: impl Fn(bool)) {
        let Some(member) = self
            .scope
            .container
            .as_ref()
            .and_then(|name| self.scope.pod.container(name))
        else {
            return;
        };
        let (member, kind) = (Box::new(member), self.kind);
        let Some(probe) = kind.of(&member.container) else {
            return;
        };
        let (period, limit) = (
            seconds(positive(probe.period_seconds, 10)),
            seconds(positive(probe.timeout_seconds, 1)),
        );
        let age = Duration::try_from(Timestamp::now().duration_since(self.started_at))
            .unwrap_or_default();
        let (delay, now) = (
            seconds(probe.initial_delay_seconds.unwrap_or(0)),
            Instant::now(),
        );
        let mut due = match age.checked_sub(delay) {
            None => after(now, delay.saturating_sub(age)),
            Some(late) if self.settled => {
                let into_period = late.as_nanos().checked_rem(period.as_nanos()).unwrap_or(0);
                after(
                    now,
                    period.saturating_sub(Duration::from_nanos(into_period as u64)),
                )
            }
            Some(_) => now,
        };
        // No program listens the instant that it starts, so a try then can only help.
        let mut lenient = delay.is_zero() && age < period && !self.settled;
        let mut eager =
            (kind == Kind::Readiness && !self.settled && positive(probe.success_threshold, 1) == 1)
                .then_some(EAGER);
        let (mut streak, mut verdict, mut next) = (Streak::default(), None, due);
        loop {
            tokio::time::sleep_until(next).await;
            let extra = next < due;
            let began = Instant::now();
            let answer = Box::pin(attempt::ask(&self, &member.container, probe, limit)).await;
            let excused = matches!(answer, Answer::Failed(_)) && (extra || lenient);
            if !excused {
                self.count(member.name(), &answer, began.elapsed());
            }
            match answer {
                _ if excused => {}
                Answer::Unknown(cause) => self
                    .scope
                    .warn("Unhealthy", format!("{kind:?} probe errored: {cause}")),
                answer => {
                    match &answer {
                        Answer::Failed(cause) => self
                            .scope
                            .warn("Unhealthy", format!("{kind:?} probe failed: {cause}")),
                        Answer::Doubtful(cause) => self
                            .scope
                            .warn("ProbeWarning", format!("{kind:?} probe warning: {cause}")),
                        _ => {}
                    }
                    let passed = !matches!(answer, Answer::Failed(_));
                    eager = eager.filter(|_| !passed);
                    if let Some(new) = streak
                        .add(passed, probe)
                        .filter(|new| verdict != Some(*new))
                    {
                        verdict = Some(new);
                        report(new);
                    }
                }
            }
            lenient = false;
            let now = Instant::now();
            if !extra {
                due = after(due, period).max(now);
            }
            next = eager.map_or(due, |pause| due.min(after(now, pause)));
            eager = eager
                .map(|pause| pause.saturating_mul(2))
                .filter(|pause| *pause < period);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_verdict_takes_an_unbroken_streak() {
        let (probe, mut streak) = (
            Probe {
                success_threshold: Some(2),
                ..Probe::default()
            },
            Streak::default(),
        );
        let verdicts = [true, true, false, false, true, false, false, false]
            .map(|passed| streak.add(passed, &probe));
        assert_eq!(
            verdicts,
            [None, Some(true), None, None, None, None, None, Some(false)]
        );
    }
}
