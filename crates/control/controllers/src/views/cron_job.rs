//! The view of a CronJob, and of the new Job that is made from its template.

use serde::{Deserialize, Serialize};

use super::{ObjectMeta, ObjectReference, StringMap, Time, kind, view};
use crate::json::{Opaque, Preserved};

kind!(CronJob: batch::v1::CronJob);

view! {
    pub struct CronJob {
        /// No controller edits it, so a write of the status needn't encode its template.
        #[serde(skip_serializing)]
        pub spec: CronJobSpec,
        pub status: CronJobStatus,
    }

    pub struct CronJobSpec {
        pub schedule: String,
        pub time_zone: Option<String>,
        pub suspend: bool,
        pub starting_deadline_seconds: Option<i64>,
        pub concurrency_policy: ConcurrencyPolicy,
        pub successful_jobs_history_limit: Option<i64>,
        pub failed_jobs_history_limit: Option<i64>,
        pub job_template: JobTemplateSpec,
    }

    pub struct JobTemplateSpec {
        pub metadata: JobTemplateMeta,
        pub spec: Preserved<Opaque>,
    }

    /// The metadata that a Job takes from its template.
    pub struct JobTemplateMeta {
        pub labels: StringMap,
        pub annotations: StringMap,
    }

    pub struct CronJobStatus {
        pub active: Vec<ObjectReference>,
        pub last_schedule_time: Option<Time>,
        pub last_successful_time: Option<Time>,
    }

    /// A Job that is about to be created.
    pub struct NewJob {
        pub metadata: ObjectMeta,
        pub spec: Preserved<Opaque>,
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum ConcurrencyPolicy {
    Forbid,
    Replace,
    #[default]
    #[serde(other)]
    Allow,
}
