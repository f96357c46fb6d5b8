//! The view of OpenShift's DeploymentConfig, which `deploy/deployment-config.yaml` defines.
//!
//! A field that this definition doesn't check is [`Lenient`]. The counts in the status are
//! `Option`s, because a custom resource shows a zero only if it is written.

use serde::{Deserialize, Serialize};

use super::{Conditions, IntOrString, Kind, ObjectMeta, StringMap, view};
use crate::json::{Lenient, Opaque, Preserved};

impl Kind for DeploymentConfig {
    const KINDS: &[&str] = &["DeploymentConfig"];
}

view! {
    pub struct DeploymentConfig {
        pub spec: Preserved<DeploymentConfigSpec>,
        pub status: DeploymentConfigStatus,
    }

    pub struct DeploymentConfigSpec {
        pub replicas: i64,
        pub selector: StringMap,
        pub template: Preserved<UncheckedTemplate>,
        pub strategy: DeploymentConfigStrategy,
        /// `None` stands for one `ConfigChange` trigger.
        pub triggers: Option<Vec<Trigger>>,
        pub min_ready_seconds: i64,
        pub revision_history_limit: Option<i64>,
        pub paused: bool,
        pub test: bool,
    }

    /// A pod template that the API server checks only once it is in a ReplicationController.
    pub struct UncheckedTemplate {
        pub metadata: UncheckedMeta,
        pub spec: UncheckedPodSpec,
    }

    pub struct UncheckedMeta {
        pub labels: StringMap,
    }

    pub struct UncheckedPodSpec {
        pub containers: Lenient<Vec<UncheckedContainer>>,
    }

    pub struct UncheckedContainer {
        pub image: Lenient<String>,
    }

    pub struct DeploymentConfigStrategy {
        pub r#type: DeploymentConfigStrategyType,
        pub rolling_params: StrategyParams,
        pub recreate_params: Lenient<StrategyParams>,
        pub custom_params: Option<Opaque>,
    }

    pub struct StrategyParams {
        pub max_surge: Lenient<Option<IntOrString>>,
        pub max_unavailable: Lenient<Option<IntOrString>>,
        pub timeout_seconds: Lenient<Option<IntOrString>>,
        pub pre: Option<Opaque>,
        pub mid: Option<Opaque>,
        pub post: Option<Opaque>,
    }

    pub struct Trigger {
        pub r#type: TriggerType,
    }

    pub struct DeploymentConfigStatus {
        pub latest_version: Option<i64>,
        pub observed_generation: Lenient<Option<i64>>,
        pub replicas: Lenient<Option<i64>>,
        pub updated_replicas: Lenient<Option<i64>>,
        pub ready_replicas: Lenient<Option<i64>>,
        pub available_replicas: Lenient<Option<i64>>,
        pub unavailable_replicas: Lenient<Option<i64>>,
        pub selector: Lenient<String>,
        pub details: Lenient<Preserved<DeploymentDetails>>,
        pub conditions: Lenient<Conditions>,
    }

    /// What started the latest version.
    pub struct DeploymentDetails {
        pub causes: Vec<Trigger>,
    }

    /// The ReplicationController to create for a version.
    pub struct NewReplicationController {
        pub metadata: ObjectMeta,
        pub spec: NewReplicationControllerSpec,
    }

    pub struct NewReplicationControllerSpec {
        pub replicas: i64,
        pub min_ready_seconds: i64,
        pub selector: StringMap,
        pub template: Preserved<UncheckedTemplate>,
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum DeploymentConfigStrategyType {
    Recreate,
    Custom,
    #[default]
    #[serde(other)]
    Rolling,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum TriggerType {
    ConfigChange,
    ImageChange,
    Manual,
    #[default]
    #[serde(other)]
    Unknown,
}
