//! The delay between a pod's failure and its replacement.

use std::rc::Rc;
use std::time::Duration;

use plimsoll_base::Backoff;
use plimsoll_model::PodPhase;

use crate::cache::Object;
use crate::views::Time;

const POD_FAILURE_BACKOFF: Backoff =
    Backoff::without_jitter(Duration::from_secs(10), Duration::from_secs(600));

/// The failures since the last success, of a whole Job or of one index.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct BackoffRecord {
    pub failures: i64,
    /// When the last of those pods finished. It means nothing while there are none.
    pub last_failure: Time,
}

impl BackoffRecord {
    /// The record once these pods, which have succeeded, failed or been deleted, are added to it.
    pub fn after<'a>(mut self, pods: impl IntoIterator<Item = &'a Rc<Object>>, now: Time) -> Self {
        let mut finished = Vec::new();
        for pod in pods {
            // A node's clock may be ahead of ours.
            let time = finished_at(pod).min(now);
            finished.push((time, pod.pod().phase == PodPhase::Succeeded));
        }
        finished.sort_unstable();
        for (time, has_succeeded) in finished {
            if has_succeeded {
                self = Self::default();
                continue;
            }
            if self.failures == 0 || self.last_failure < time {
                self.last_failure = time;
            }
            self.failures = self.failures.saturating_add(1);
        }
        self
    }

    /// When the delay ends. Without a failure there is none.
    pub fn ends_at(self) -> Option<Time> {
        if self.failures <= 0 {
            return None;
        }
        let failures = u32::try_from(self.failures).unwrap_or(u32::MAX);
        let delay = POD_FAILURE_BACKOFF.after_failures(failures);
        Some(self.last_failure.plus_seconds(delay.as_secs() as i64))
    }

    /// When the delay ends, if that is still to come.
    pub fn pending_until(self, now: Time) -> Option<Time> {
        self.ends_at().filter(|end| now < *end)
    }
}

/// When the pod's last container terminated. If its status doesn't say, this is when it became
/// unready, or else when its deletion was asked for, or else when it was created.
pub fn finished_at(pod: &Object) -> Time {
    let summary = pod.pod();
    let status = summary.terminal_status();
    let terminated = status
        .all_containers()
        .filter_map(|container| container.state.terminated.as_ref()?.finished_at)
        .max();
    let became_unready = Some(summary.ready_transition_time)
        .filter(|time| !summary.is_ready && *time > Time::default());
    let grace_period = pod.deletion_grace_period_seconds.unwrap_or(0);
    let deleted = pod
        .deletion_timestamp
        .map(|deadline| deadline.plus_seconds(grace_period.saturating_neg()));
    let known = terminated.or(became_unready).or(deleted);
    known.unwrap_or(pod.creation_timestamp)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::cache::resource::PODS;
    use crate::testing::object;

    fn finished(phase: &str, time: i64) -> Rc<Object> {
        let state = json!({"terminated": {"finishedAt": Time::from_unix_seconds(time)}});
        let status = json!({"phase": phase, "containerStatuses": [{"state": state}]});
        object(PODS, &json!({"metadata": {}, "status": status}))
    }

    #[test]
    fn the_delay_after_a_deletion_does_not_wait_for_the_grace_period() {
        let metadata = json!({
            "deletionTimestamp": Time::from_unix_seconds(90_000),
            "deletionGracePeriodSeconds": 86_400,
        });
        let pod = object(PODS, &json!({"metadata": metadata}));
        assert_eq!(finished_at(&pod).unix_seconds(), 3600);
    }

    #[test]
    fn each_failure_doubles_the_delay_until_a_success() {
        let steps = [
            (vec![finished("Failed", 100)], Some(110)),
            (
                vec![finished("Failed", 300), finished("Failed", 200)],
                Some(340),
            ),
            (
                vec![finished("Succeeded", 500), finished("Failed", 400)],
                None,
            ),
            (vec![finished("Failed", 250_000_000_000)], Some(1010)),
            (vec![finished("Failed", 900); 99], Some(1600)),
        ];
        let mut record = BackoffRecord::default();
        for (pods, expected) in steps {
            record = record.after(&pods, Time::from_unix_seconds(1000));
            assert_eq!(record.ends_at().map(Time::unix_seconds), expected);
        }
    }
}
