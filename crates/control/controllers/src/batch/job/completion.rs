//! Decides whether a whole Job has succeeded or failed.
//!
//! The answer is first recorded as an interim condition. The Job becomes `Complete` or `Failed`
//! only when all its pods have terminated and been counted.

use super::indexes::Indexes;
use super::tracking::JobProgress;
use crate::views::Condition;
use crate::views::job::{JobSpec, SuccessPolicyRule};
use crate::views::pod_template::RestartPolicy;

/// The interim condition of a Job that will be `Failed`.
pub const FAILURE_TARGET: &str = "FailureTarget";
/// The interim condition of a Job that will be `Complete`.
pub const SUCCESS_CRITERIA_MET: &str = "SuccessCriteriaMet";

const POD_FAILURE_POLICY: &str = "PodFailurePolicy";
const BACKOFF_LIMIT_EXCEEDED: &str = "BackoffLimitExceeded";
const DEADLINE_EXCEEDED: &str = "DeadlineExceeded";
const MAX_FAILED_INDEXES_EXCEEDED: &str = "MaxFailedIndexesExceeded";
const FAILED_INDEXES: &str = "FailedIndexes";
/// Every reason for which a Job fails.
pub const FAILURE_REASONS: [&str; 5] = [
    POD_FAILURE_POLICY,
    BACKOFF_LIMIT_EXCEEDED,
    DEADLINE_EXCEEDED,
    MAX_FAILED_INDEXES_EXCEEDED,
    FAILED_INDEXES,
];

const DEFAULT_BACKOFF_LIMIT: i64 = 6;

/// The Job's interim condition, once its result is certain. A failure wins over a success.
pub fn interim_condition(
    spec: &JobSpec,
    progress: &JobProgress,
    is_past_deadline: bool,
) -> Option<Condition> {
    failure(spec, progress, is_past_deadline).or_else(|| success(spec, progress))
}

fn failure(spec: &JobSpec, progress: &JobProgress, is_past_deadline: bool) -> Option<Condition> {
    let failed_indexes = progress.failed_indexes.count();
    let finished_indexes = failed_indexes.saturating_add(progress.completed_indexes.count());
    let (reason, message) = if let Some(message) = &progress.fail_job_message {
        (POD_FAILURE_POLICY, message.as_str())
    } else if is_past_backoff_limit(spec, progress) {
        let message = "Job has reached the specified backoff limit";
        (BACKOFF_LIMIT_EXCEEDED, message)
    } else if is_past_deadline {
        let message = "Job was active longer than specified deadline";
        (DEADLINE_EXCEEDED, message)
    } else if failed_indexes > spec.max_failed_indexes.unwrap_or(i64::MAX) {
        let message = "Job has exceeded the specified maximal number of failed indexes";
        (MAX_FAILED_INDEXES_EXCEEDED, message)
    } else if failed_indexes > 0 && finished_indexes >= spec.index_limit() {
        (FAILED_INDEXES, "Job has failed indexes")
    } else {
        return None;
    };
    Some(Condition::new(FAILURE_TARGET, true, reason, message))
}

/// With `restartPolicy: OnFailure` a pod doesn't fail, so its containers' restarts count too.
fn is_past_backoff_limit(spec: &JobSpec, progress: &JobProgress) -> bool {
    let limit = spec.backoff_limit.unwrap_or(DEFAULT_BACKOFF_LIMIT);
    let counts_restarts = spec.template.spec.restart_policy == RestartPolicy::OnFailure;
    progress.failed > limit || (counts_restarts && progress.restarts >= limit.max(1))
}

fn success(spec: &JobSpec, progress: &JobProgress) -> Option<Condition> {
    let mut rules = spec.success_policy.rules.iter();
    let matched = rules.position(|rule| is_met(rule, spec, &progress.completed_indexes));
    let (reason, message) = if let Some(index) = matched {
        ("SuccessPolicy", format!("Matched rules at index {index}"))
    } else if progress.succeeded >= spec.completions.unwrap_or(1) && progress.active == 0 {
        let message = "Reached expected number of succeeded pods";
        ("CompletionsReached", message.to_owned())
    } else {
        return None;
    };
    Some(Condition::new(SUCCESS_CRITERIA_MET, true, reason, message))
}

fn is_met(rule: &SuccessPolicyRule, spec: &JobSpec, completed: &Indexes) -> bool {
    let enough = rule.succeeded_count.unwrap_or(i64::MAX);
    let Some(required) = &rule.succeeded_indexes else {
        return completed.count() >= enough.max(1);
    };
    let required = Indexes::parse(required, spec.index_limit());
    completed.count() > 0
        && required.count() > 0
        && completed.count_in_common(&required) >= enough.min(required.count())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::testing::view;

    fn reason(rule: &Value, completed: &str) -> Option<String> {
        let spec = view(&json!({"completions": 9, "successPolicy": {"rules": [rule]}}));
        let progress = JobProgress {
            completed_indexes: Indexes::parse(completed, 9),
            ..JobProgress::default()
        };
        interim_condition(&spec, &progress, false).map(|condition| condition.reason)
    }

    #[test]
    fn a_success_policy_counts_only_its_indexes() {
        let rule = json!({"succeededIndexes": "0-2", "succeededCount": 2});
        assert_eq!(reason(&rule, "0,5"), None);
        assert_eq!(reason(&rule, "0,2").unwrap(), "SuccessPolicy");
    }

    #[test]
    fn no_success_policy_is_met_before_the_first_success() {
        let rule = json!({"succeededCount": 0});
        assert_eq!(reason(&rule, ""), None);
        assert_eq!(reason(&rule, "4").unwrap(), "SuccessPolicy");
    }
}
