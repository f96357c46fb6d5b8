//! The pause between a pod's failure and its replacement.

use crate::engine::*;

const FIRST_PAUSE: i64 = 10;
const LONGEST_PAUSE: i64 = 600;

/// The failures since the last success.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Backoff {
    pub failures: i64,
    /// When the last of them, or else that success, came.
    pub since: i64,
}

impl Backoff {
    /// Takes in pods that have succeeded, failed or been deleted.
    pub fn record<'a>(&mut self, pods: impl IntoIterator<Item = &'a Rc<Object>>, now: i64) {
        // A node's clock may be ahead of ours.
        let ending =
            |pod: &Rc<Object>| (ended_at(pod).min(now), pod.pod().phase == Phase::Succeeded);
        let mut endings: Vec<_> = pods.into_iter().map(ending).collect();
        endings.sort_unstable();
        for (time, is_success) in endings {
            let failures = if is_success {
                0
            } else {
                self.failures.saturating_add(1)
            };
            *self = Self {
                failures,
                since: if self.failures == 0 {
                    time
                } else {
                    self.since.max(time)
                },
            };
        }
    }

    /// When the pause ends, if there is one.
    pub fn until(self) -> Option<i64> {
        let doublings = u32::try_from(self.failures.checked_sub(1)?.min(10)).ok()?;
        Some(
            self.since
                .saturating_add((FIRST_PAUSE << doublings).min(LONGEST_PAUSE)),
        )
    }
}

/// When its last container ended, or else the best sign of it.
pub fn ended_at(pod: &Object) -> i64 {
    let ending = pod.pod().ending();
    let containers = ending["containerStatuses"]
        .items()
        .iter()
        .chain(ending["initContainerStatuses"].items());
    let finished = containers
        .filter_map(|container| container["state"]["terminated"]["finishedAt"].time())
        .max();
    let unready = Some(pod.pod().ready_since).filter(|since| !pod.pod().is_ready && *since > 0);
    let deleted = pod
        .deleted
        .map(|end_of_grace| end_of_grace.saturating_sub(pod.deletion_grace.unwrap_or(0)));
    finished.or(unready).or(deleted).unwrap_or(pod.created)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ended(phase: &str, time: i64) -> Rc<Object> {
        let containers = json!([{"state": {"terminated": {"finishedAt": stamp(time)}}}]);
        Object::fixture(
            PODS,
            &json!({"metadata": {}, "status": {"phase": phase, "containerStatuses": containers}}),
        )
    }

    #[test]
    fn the_pause_after_a_deletion_does_not_wait_for_the_grace_period() {
        let metadata =
            json!({"deletionTimestamp": stamp(90_000), "deletionGracePeriodSeconds": 86_400});
        assert_eq!(
            ended_at(&Object::fixture(PODS, &json!({"metadata": metadata}))),
            3600
        );
    }

    #[test]
    fn each_failure_doubles_the_pause_until_a_success() {
        let mut backoff = Backoff::default();
        let mut after = |pods: &[Rc<Object>]| {
            backoff.record(pods, 1000);
            backoff.until()
        };
        assert_eq!(after(&[ended("Failed", 100)]), Some(110));
        assert_eq!(
            after(&[ended("Failed", 300), ended("Failed", 200)]),
            Some(340)
        );
        assert_eq!(
            after(&[ended("Succeeded", 500), ended("Failed", 400)]),
            None
        );
        assert_eq!(after(&[ended("Failed", 250_000_000_000)]), Some(1010));
        assert_eq!(after(&vec![ended("Failed", 900); 99]), Some(1600));
    }
}
