//! The view of a Job.

use serde::{Deserialize, Serialize};

use super::pod_template::PodTemplate;
use super::{Condition, ConditionStatus, Conditions, ObjectMeta, Time, kind, view};
use crate::json::{Opaque, Preserved};

kind!(Job: batch::v1::Job);

/// The condition of a Job that has succeeded, and whose pods have all terminated.
pub const COMPLETE: &str = "Complete";
/// The condition of a Job that has failed, and whose pods have all terminated.
pub const FAILED: &str = "Failed";

view! {
    pub struct Job {
        pub metadata: ObjectMeta,
        /// No controller edits it, so a write of the status needn't encode its template.
        #[serde(skip_serializing)]
        pub spec: JobSpec,
        pub status: JobStatus,
    }

    pub struct JobSpec {
        pub managed_by: String,
        pub suspend: bool,
        pub parallelism: Option<i64>,
        /// `None` for a work queue, which is done once any pod has succeeded.
        pub completions: Option<i64>,
        pub completion_mode: CompletionMode,
        pub active_deadline_seconds: Option<i64>,
        pub backoff_limit: Option<i64>,
        pub backoff_limit_per_index: Option<i64>,
        pub max_failed_indexes: Option<i64>,
        pub pod_failure_policy: Option<PodFailurePolicy>,
        pub pod_replacement_policy: PodReplacementPolicy,
        pub success_policy: SuccessPolicy,
        pub ttl_seconds_after_finished: Option<i64>,
        pub scheduling: Option<Opaque>,
        pub template: PodTemplate,
    }

    pub struct PodFailurePolicy {
        pub rules: Vec<PodFailurePolicyRule>,
    }

    pub struct PodFailurePolicyRule {
        pub action: PodFailurePolicyAction,
        pub on_exit_codes: Option<OnExitCodes>,
        pub on_pod_conditions: Vec<OnPodCondition>,
    }

    pub struct OnExitCodes {
        pub container_name: Option<String>,
        pub operator: ExitCodesOperator,
        pub values: Vec<i64>,
    }

    pub struct OnPodCondition {
        pub r#type: String,
        pub status: ConditionStatus,
    }

    pub struct SuccessPolicy {
        pub rules: Vec<SuccessPolicyRule>,
    }

    pub struct SuccessPolicyRule {
        pub succeeded_indexes: Option<String>,
        pub succeeded_count: Option<i64>,
    }

    pub struct JobStatus {
        pub conditions: Conditions,
        /// It keeps its text, because a start beyond [`Time`]'s range is copied to the completion.
        pub start_time: Option<Preserved<Time>>,
        pub completion_time: Option<Preserved<Time>>,
        pub active: i64,
        pub ready: Option<i64>,
        pub terminating: Option<i64>,
        pub succeeded: i64,
        pub failed: i64,
        pub completed_indexes: String,
        pub failed_indexes: Option<String>,
        pub uncounted_terminated_pods: Option<UncountedTerminatedPods>,
    }

    /// The UIDs of terminated pods that `status.succeeded` and `status.failed` don't include yet.
    pub struct UncountedTerminatedPods {
        pub succeeded: Vec<String>,
        pub failed: Vec<String>,
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum CompletionMode {
    Indexed,
    #[default]
    #[serde(other)]
    NonIndexed,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum PodReplacementPolicy {
    Failed,
    #[default]
    #[serde(other)]
    TerminatingOrFailed,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum PodFailurePolicyAction {
    FailJob,
    FailIndex,
    Ignore,
    #[default]
    #[serde(other)]
    Count,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum ExitCodesOperator {
    In,
    #[default]
    #[serde(other)]
    NotIn,
}

impl JobSpec {
    pub fn is_indexed(&self) -> bool {
        self.completion_mode == CompletionMode::Indexed
    }

    /// Whether a pod that is being deleted is replaced only once it has terminated.
    pub fn replaces_only_failed_pods(&self) -> bool {
        self.pod_replacement_policy == PodReplacementPolicy::Failed
            || self.pod_failure_policy.is_some()
    }

    /// The completion indexes of an indexed Job are those below this number.
    pub fn index_limit(&self) -> i64 {
        self.completions.unwrap_or(0)
    }
}

impl JobStatus {
    /// Its [`COMPLETE`] or [`FAILED`] condition, if the Job has finished.
    pub fn finished_condition(&self) -> Option<&Condition> {
        let mut types = [COMPLETE, FAILED].into_iter();
        let finished = types.find(|r#type| self.conditions.is_true(r#type))?;
        self.conditions.get(finished)
    }

    pub fn started_at(&self) -> Option<Time> {
        self.start_time.as_deref().copied()
    }

    pub fn completed_at(&self) -> Option<Time> {
        self.completion_time.as_deref().copied()
    }
}
