//! What a Job's policies make of a failed pod, and of the Job as a whole.

use super::indexes::Indexes;
use crate::engine::{Json, Value};

#[derive(Debug, PartialEq)]
pub enum Action {
    Count,
    Ignore,
    FailIndex,
    /// With the reason in words.
    FailJob(String),
}

/// By the first rule of `podFailurePolicy` that matches the status of a pod that has failed.
pub fn judge(spec: &Value, pod: &str, ending: &Value) -> Action {
    for (index, rule) in spec["podFailurePolicy"]["rules"].items().iter().enumerate() {
        let codes = &rule["onExitCodes"];
        let containers = ending["containerStatuses"]
            .items()
            .iter()
            .chain(ending["initContainerStatuses"].items());
        let by_code = containers
            .filter(|it| codes["containerName"].is_null() || codes["containerName"] == it["name"])
            .find_map(|it| {
                let code = &it["state"]["terminated"]["exitCode"];
                let matches = !codes.is_null()
                    && code.int() != 0
                    && codes["values"].items().contains(code) == (codes["operator"] == "In");
                matches.then(|| {
                    format!(
                        "Container {} for pod {pod} failed with exit code {code}",
                        it["name"].text()
                    )
                })
            });
        let holds = |pattern: &&Value| {
            ending.condition(pattern["type"].text())["status"] == pattern["status"]
        };
        let by_condition = || {
            rule["onPodConditions"]
                .items()
                .iter()
                .find(holds)
                .map(|it| format!("Pod {pod} has condition {}", it["type"].text()))
        };
        let Some(why) = by_code.or_else(by_condition) else {
            continue;
        };
        return match rule["action"].text() {
            "FailJob" => Action::FailJob(format!("{why} matching FailJob rule at index {index}")),
            "FailIndex" => Action::FailIndex,
            "Ignore" => Action::Ignore,
            _ => Action::Count,
        };
    }
    Action::Count
}

#[derive(Default)]
pub struct Tally {
    pub succeeded: i64,
    pub failed: i64,
    pub active: usize,
    /// Of the containers of pods that haven't ended.
    pub restarts: i64,
    pub completed_indexes: Indexes,
    pub failed_indexes: Indexes,
    /// Why a pod fails the whole Job.
    pub fatal: Option<String>,
    pub is_overdue: bool,
}

/// Whether the Job has succeeded or failed, with the reason and the message, once that is certain.
pub fn verdict(spec: &Value, tally: &Tally) -> Option<(bool, &'static str, String)> {
    let (limit, completions) = (spec["backoffLimit"].int_or(6), spec["completions"].as_i64());
    let restarts_count = spec["template"]["spec"]["restartPolicy"] == "OnFailure";
    let (lost, done) = (tally.failed_indexes.count(), &tally.completed_indexes);
    let is_met = |rule: &Value| {
        let enough = rule["succeededCount"].int_or(i64::MAX);
        let Some(text) = rule["succeededIndexes"].as_str() else {
            return done.count() >= enough.max(1);
        };
        let named = Indexes::parse(text, completions.unwrap_or_default());
        done.count() > 0
            && named.count() > 0
            && done.count_in_common(&named) >= enough.min(named.count())
    };
    let failure = |reason, message: &str| Some((false, reason, message.to_owned()));
    if let Some(why) = &tally.fatal {
        failure("PodFailurePolicy", why)
    } else if tally.failed > limit || (restarts_count && tally.restarts >= limit.max(1)) {
        failure(
            "BackoffLimitExceeded",
            "Job has reached the specified backoff limit",
        )
    } else if tally.is_overdue {
        failure(
            "DeadlineExceeded",
            "Job was active longer than specified deadline",
        )
    } else if lost > spec["maxFailedIndexes"].int_or(i64::MAX) {
        failure(
            "MaxFailedIndexesExceeded",
            "Job has exceeded the specified maximal number of failed indexes",
        )
    } else if lost > 0 && Some(lost.saturating_add(done.count())) >= completions {
        failure("FailedIndexes", "Job has failed indexes")
    } else if let Some(index) = spec["successPolicy"]["rules"]
        .items()
        .iter()
        .position(is_met)
    {
        Some((
            true,
            "SuccessPolicy",
            format!("Matched rules at index {index}"),
        ))
    } else {
        let is_done = tally.succeeded >= completions.unwrap_or(1) && tally.active == 0;
        is_done.then(|| {
            (
                true,
                "CompletionsReached",
                "Reached expected number of succeeded pods".into(),
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::json;

    #[test]
    fn the_first_rule_that_matches_decides() {
        let spec = json!({"podFailurePolicy": {"rules": [
            {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]},
            {"action": "FailIndex", "onExitCodes": {"operator": "NotIn", "values": [1]}},
        ]}});
        let exit = |code| json!({"containerStatuses": [{"name": "main", "state": {"terminated": {"exitCode": code}}}]});
        assert_eq!(
            [0, 1, 2].map(|code| judge(&spec, "p", &exit(code))),
            [Action::Count, Action::Count, Action::FailIndex]
        );
        assert_eq!(
            judge(
                &spec,
                "p",
                &json!({"conditions": [{"type": "DisruptionTarget", "status": "True"}]})
            ),
            Action::Ignore
        );
    }

    #[test]
    fn a_success_policy_counts_only_its_indexes() {
        let spec = json!({"completions": 9, "successPolicy": {"rules": [{"succeededIndexes": "0-2", "succeededCount": 2}]}});
        assert_eq!(
            [reason(&spec, "0,5"), reason(&spec, "0,2")],
            [None, Some("SuccessPolicy")]
        );
    }

    #[test]
    fn no_success_policy_is_met_before_the_first_success() {
        let spec = json!({"completions": 9, "successPolicy": {"rules": [{"succeededCount": 0}]}});
        assert_eq!(
            [reason(&spec, ""), reason(&spec, "4")],
            [None, Some("SuccessPolicy")]
        );
    }

    fn reason(spec: &Value, completed: &str) -> Option<&'static str> {
        let tally = Tally {
            completed_indexes: Indexes::parse(completed, 9),
            ..Tally::default()
        };
        verdict(spec, &tally).map(|(_, reason, _)| reason)
    }
}
