//! Makes a Job's pod from its template. An indexed Job's pod is also told its index.

use super::pod_outcome::IndexFailures;
use super::tracking::TRACKING_FINALIZER;
use crate::cache::Object;
use crate::pods::control::pod_from_template;
use crate::pods::names::{self, MAX_PREFIX_LENGTH};
use crate::views::pod_template::{EnvVar, EnvVarSource, ObjectFieldSelector, Pod, PodTemplate};

/// Both a label and an annotation.
const COMPLETION_INDEX: &str = "batch.kubernetes.io/job-completion-index";
const INDEX_FAILURE_COUNT: &str = "batch.kubernetes.io/job-index-failure-count";
const INDEX_IGNORED_FAILURE_COUNT: &str = "batch.kubernetes.io/job-index-ignored-failure-count";
const INDEX_VARIABLE: &str = "JOB_COMPLETION_INDEX";

/// A pod that a plan asks for. It is built only when it is created, to save memory.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NewPod {
    pub index: Option<i64>,
    /// Only with `backoffLimitPerIndex`.
    pub index_failures: Option<IndexFailures>,
}

impl NewPod {
    /// The Job's name is cut short if the index wouldn't fit after it.
    pub fn name_prefix(&self, job: &Object) -> String {
        let Some(index) = self.index else {
            return names::prefix(job);
        };
        let suffix = format!("-{index}-");
        let room = MAX_PREFIX_LENGTH.saturating_sub(suffix.len());
        format!("{:.room$}{suffix}", job.name())
    }

    pub fn build(&self, job: &Object, template: &PodTemplate, name: &str) -> Pod {
        let mut pod = pod_from_template(job, template, name);
        let metadata = &mut pod.metadata;
        metadata.finalizers.retain(|it| it != TRACKING_FINALIZER);
        metadata.finalizers.push(TRACKING_FINALIZER.into());
        let Some(index) = self.index else { return pod };
        metadata.generate_name = self.name_prefix(job);
        metadata.set_label(COMPLETION_INDEX, index.to_string());
        metadata.set_annotation(COMPLETION_INDEX, index.to_string());
        if let Some(IndexFailures { counted, ignored }) = self.index_failures {
            metadata.set_annotation(INDEX_FAILURE_COUNT, counted.to_string());
            if ignored > 0 {
                metadata.set_annotation(INDEX_IGNORED_FAILURE_COUNT, ignored.to_string());
            }
        }
        let spec = &mut *pod.spec;
        spec.hostname = format!("{}-{index}", job.name());
        for container in spec.init_containers.iter_mut().chain(&mut spec.containers) {
            if container.env.iter().all(|own| own.name != INDEX_VARIABLE) {
                container.env.push(index_variable());
            }
        }
        pod
    }
}

fn index_variable() -> EnvVar {
    let field_path = format!("metadata.labels['{COMPLETION_INDEX}']");
    EnvVar {
        name: INDEX_VARIABLE.into(),
        value_from: Some(EnvVarSource {
            field_ref: Some(ObjectFieldSelector { field_path }),
        }),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::cache::resource::JOBS;
    use crate::testing::{object, view};

    #[test]
    fn an_indexed_pod_is_told_its_index_and_keeps_its_own_variables() {
        let job = object(JOBS, &json!({"metadata": {"name": "work", "uid": "u"}}));
        let own = json!({"name": "own", "env": [{"name": INDEX_VARIABLE, "value": "x"}]});
        let main = json!({"name": "main", "env": [{"name": "A", "value": "1"}], "args": ["a"]});
        let template = view(&json!({"spec": {"containers": [own, main]}}));
        let new = NewPod {
            index: Some(3),
            index_failures: Some(IndexFailures {
                counted: 2,
                ignored: 0,
            }),
        };
        let pod = json!(new.build(&job, &template, "work-3-x"));

        let metadata = &pod["metadata"];
        assert_eq!(metadata["generateName"], "work-3-");
        assert_eq!(metadata["finalizers"], json!([TRACKING_FINALIZER]));
        assert_eq!(metadata["labels"], json!({COMPLETION_INDEX: "3"}));
        let annotations = json!({COMPLETION_INDEX: "3", INDEX_FAILURE_COUNT: "2"});
        assert_eq!(metadata["annotations"], annotations);
        let env = json!([{"name": "A", "value": "1"}, index_variable()]);
        let main = json!({"name": "main", "env": env, "args": ["a"]});
        let spec = json!({"hostname": "work-3", "containers": [own, main]});
        assert_eq!(pod["spec"], spec);
    }
}
