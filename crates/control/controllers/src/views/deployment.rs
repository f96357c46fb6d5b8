//! The view of a Deployment.

use serde::{Deserialize, Serialize};

use super::pod_template::{PodTemplate, TemplateSelector};
use super::{Conditions, IntOrString, ObjectMeta, kind, view};
use crate::json::Preserved;

kind!(Deployment: apps::v1::Deployment);

view! {
    pub struct Deployment {
        pub metadata: ObjectMeta,
        /// No controller edits it, so a write of the status needn't encode its template.
        #[serde(skip_serializing)]
        pub spec: DeploymentSpec,
        pub status: DeploymentStatus,
    }

    pub struct DeploymentSpec {
        pub replicas: i64,
        pub selector: Preserved<TemplateSelector>,
        pub template: PodTemplate,
        pub strategy: DeploymentStrategy,
        pub min_ready_seconds: i64,
        pub revision_history_limit: Option<i64>,
        pub paused: bool,
        pub progress_deadline_seconds: Option<i64>,
    }

    pub struct DeploymentStrategy {
        pub r#type: DeploymentStrategyType,
        pub rolling_update: Option<RollingUpdateDeployment>,
    }

    pub struct RollingUpdateDeployment {
        pub max_surge: IntOrString,
        pub max_unavailable: IntOrString,
    }

    pub struct DeploymentStatus {
        pub observed_generation: i64,
        pub replicas: i64,
        pub updated_replicas: i64,
        pub ready_replicas: i64,
        pub available_replicas: i64,
        pub unavailable_replicas: i64,
        /// An API server drops it unless its gate is on.
        pub terminating_replicas: Option<i64>,
        pub conditions: Conditions,
        pub collision_count: i64,
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum DeploymentStrategyType {
    Recreate,
    #[default]
    #[serde(other)]
    RollingUpdate,
}
