//! A Deployment's status, and its deadline for progress.

use super::sets::{REVISION, Rollout};
use crate::engine::*;

const PROGRESSING: &str = "Progressing";
const DONE: &str = "NewReplicaSetAvailable";
const LATE: &str = "ProgressDeadlineExceeded";
const PAUSED: &str = "DeploymentPaused";

/// As [`set_condition`], with the time of the last update, which moves with the reason or on
/// `touch`.
pub fn update_condition(
    status: &mut Value,
    [kind, state, reason, message]: [&str; 4],
    touch: bool,
) {
    let old = status.condition(kind);
    if touch || old["status"] != state || old["reason"] != reason {
        set_condition(status, kind, state, reason, message)["lastUpdateTime"] = stamp(now());
    }
}

/// Whether the new counts are any nearer to the end of a rollout than the old.
pub fn has_progressed(old: &Value, new: &Value) -> bool {
    let outdated = |status: &Value| {
        status["replicas"]
            .int()
            .saturating_sub(status["updatedReplicas"].int())
    };
    outdated(new) < outdated(old)
        || ["updatedReplicas", "readyReplicas", "availableReplicas"]
            .iter()
            .any(|count| new[count].int() > old[count].int())
}

/// Adds up the counts of the sets, of which `newest` is one.
pub fn count(status: &mut Value, sets: &[&Value], newest: Option<&Value>) {
    // The status has 32 bits for each count.
    let sum = |part: &str, field: &str| {
        sets.iter()
            .map(|set| set[part][field].int())
            .sum::<i64>()
            .min(i32::MAX.into())
    };
    for field in ["replicas", "readyReplicas", "availableReplicas"] {
        status[field] = json!(sum("status", field));
    }
    status["updatedReplicas"] = json!(newest.map_or(0, |set| set["status"]["replicas"].int()));
    status["unavailableReplicas"] = json!(
        sum("spec", "replicas")
            .saturating_sub(sum("status", "availableReplicas"))
            .max(0)
    );
}

impl Rollout<'_> {
    pub fn set_progress(&mut self, state: &str, reason: &str, message: &str, touch: bool) {
        update_condition(
            &mut self.status,
            [PROGRESSING, state, reason, message],
            touch,
        );
    }

    pub fn is_complete(&mut self) -> bool {
        let sets: Vec<_> = self.sets.iter().map(|set| &set.whole).collect();
        count(
            &mut self.status,
            &sets,
            self.newest.map(|index| sets[index]),
        );
        ["replicas", "updatedReplicas", "availableReplicas"]
            .iter()
            .all(|count| self.status[count] == self.bounds.wanted)
    }

    pub async fn report(mut self) -> Outcome {
        let is_complete = self.is_complete();
        self.status["observedGeneration"] = json!(self.deployment.generation);
        let available =
            match self.status["availableReplicas"].int() >= self.bounds.fewest_available() {
                true => [
                    "Available",
                    "True",
                    "MinimumReplicasAvailable",
                    "Deployment has minimum availability.",
                ],
                false => [
                    "Available",
                    "False",
                    "MinimumReplicasUnavailable",
                    "Deployment does not have minimum availability.",
                ],
            };
        update_condition(&mut self.status, available, false);
        if !self.has_failed {
            self.judge_progress(is_complete);
        }
        let in_order = self
            .newest
            .into_iter()
            .chain(0..self.sets.len())
            .map(|index| &self.sets[index].whole["status"]);
        match in_order
            .map(|status| status.condition("ReplicaFailure"))
            .find(|failure| !failure.is_null())
        {
            Some(it) => update_condition(
                &mut self.status,
                [
                    "ReplicaFailure",
                    "True",
                    it["reason"].text(),
                    it["message"].text(),
                ],
                false,
            ),
            None => {
                self.status["conditions"].retain(|condition| condition["type"] != "ReplicaFailure")
            }
        }
        // A write of the status may carry annotations, and so saves one of the whole, which would
        // be a new generation.
        let revision = self
            .newest
            .map(|index| json!(self.sets[index].revision().to_string()));
        if let Some(revision) =
            revision.filter(|it| *it != self.whole["metadata"]["annotations"][REVISION])
        {
            (
                self.whole["metadata"]["annotations"][REVISION],
                self.whole["status"],
            ) = (revision, Value::Null);
        }
        self.cx
            .put_status(self.deployment, self.whole, self.status)
            .await
    }

    fn judge_progress(&mut self, is_complete: bool) {
        let limit = self.whole["spec"]["progressDeadlineSeconds"].int_or(i32::MAX.into());
        if limit == i64::from(i32::MAX) {
            return self.status["conditions"].retain(|condition| condition["type"] != PROGRESSING);
        }
        let subject = match self.newest {
            Some(index) => format!("ReplicaSet {:?}", self.sets[index].object.name()),
            None => format!("Deployment {:?}", self.deployment.name()),
        };
        let was = self.status.condition(PROGRESSING)["reason"]
            .text()
            .to_owned();
        if self.whole["spec"]["paused"] == true {
            if was != LATE {
                self.set_progress("Unknown", PAUSED, "Deployment is paused", false);
            }
            return;
        }
        if is_complete {
            return self.set_progress(
                "True",
                DONE,
                &format!("{subject} has successfully progressed."),
                self.has_begun,
            );
        } else if was == DONE
            && !self.has_begun
            && self.status["replicas"] == self.status["updatedReplicas"]
        {
            // Scaling, or losing a pod, is not a rollout.
            return;
        } else if self.has_begun
            || was.is_empty()
            || was == DONE
            || has_progressed(&self.whole["status"], &self.status)
        {
            self.set_progress(
                "True",
                "ReplicaSetUpdated",
                &format!("{subject} is progressing."),
                true,
            );
        } else if was == PAUSED {
            self.set_progress(
                "Unknown",
                "DeploymentResumed",
                "Deployment is resumed",
                false,
            );
        } else if was == LATE {
            return;
        }
        let deadline = self.status.condition(PROGRESSING)["lastUpdateTime"]
            .time()
            .unwrap_or_default()
            .saturating_add(limit);
        if now() > deadline {
            self.set_progress(
                "False",
                LATE,
                &format!("{subject} has timed out progressing."),
                false,
            );
        } else {
            self.cx
                .wake_at(&self.deployment.key, deadline.saturating_add(1));
        }
    }
}
