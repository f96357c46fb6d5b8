//! The ReplicationController of one version, with OpenShift's labels and annotations.

use std::rc::Rc;

use crate::cache::{Object, Typed, Update};
use crate::error::Result;
use crate::json::{self, Opaque, Preserved, TemplateJson};
use crate::views::deployment_config::{
    DeploymentConfig, NewReplicationController, NewReplicationControllerSpec,
};
use crate::views::replica_set::ReplicaSet;
use crate::views::{ObjectMeta, view};

/// The label and the annotation that name a ReplicationController's DeploymentConfig.
pub const CONFIG_NAME: &str = "openshift.io/deployment-config.name";
const VERSION: &str = "openshift.io/deployment-config.latest-version";
const ENCODED_CONFIG: &str = "openshift.io/encoded-deployment-config";
const PHASE: &str = "openshift.io/deployment.phase";
/// The label that names a pod's DeploymentConfig.
pub const POD_CONFIG_LABEL: &str = "deploymentconfig";
/// The label that names a pod's ReplicationController.
const POD_VERSION_LABEL: &str = "deployment";

/// How far a version's rollout has come.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RolloutPhase {
    /// It also stands for OpenShift's `New` and `Pending`.
    Running,
    Complete,
    Failed,
}

impl RolloutPhase {
    fn as_str(self) -> &'static str {
        match self {
            Self::Running => "Running",
            Self::Complete => "Complete",
            Self::Failed => "Failed",
        }
    }

    fn parse(text: &str) -> Self {
        let mut ended = [Self::Complete, Self::Failed].into_iter();
        let found = ended.find(|phase| phase.as_str() == text);
        found.unwrap_or(Self::Running)
    }
}

view! {
    /// A DeploymentConfig as [`ENCODED_CONFIG`] holds it.
    struct EncodedConfig {
        api_version: String,
        kind: String,
        metadata: EncodedMeta,
        spec: Preserved<EncodedSpec>,
    }

    struct EncodedMeta {
        name: String,
    }

    struct EncodedSpec {
        template: Preserved<Opaque>,
    }
}

/// One version. A plan changes `replicas` and `phase` in a copy, and asks that for its update.
#[derive(Clone)]
pub struct Version {
    pub controller: Typed<ReplicaSet>,
    pub number: i64,
    pub replicas: i64,
    pub phase: RolloutPhase,
}

impl Version {
    pub fn new(controller: &Rc<Object>) -> Result<Self> {
        let controller = Typed::<ReplicaSet>::new(controller)?;
        let annotation = |key| controller.metadata.annotation(key).unwrap_or_default();
        Ok(Self {
            number: annotation(VERSION).parse().unwrap_or_default(),
            replicas: controller.spec.replicas,
            phase: RolloutPhase::parse(annotation(PHASE)),
            controller,
        })
    }

    /// The versions of these ReplicationControllers, with the latest last.
    pub fn sorted(controllers: &[Rc<Object>]) -> Result<Vec<Self>> {
        let mut versions: Vec<_> = controllers.iter().map(Self::new).collect::<Result<_>>()?;
        versions.sort_by_key(|version| version.number);
        Ok(versions)
    }

    /// Whether it was made from this template. That goes by the encoded DeploymentConfig, because
    /// the API server fills in defaults in the ReplicationController's own template.
    pub fn has_template(&self, template: &TemplateJson) -> Result<bool> {
        let text = self.controller.metadata.annotation(ENCODED_CONFIG);
        let encoded = serde_json::from_str(text.unwrap_or_default());
        let config: EncodedConfig = encoded.unwrap_or_default();
        Ok(TemplateJson::new(&config.spec.template)?.is_equivalent(template))
    }

    /// The update that stores `replicas` and `phase`, if either has changed.
    pub fn update(&self) -> Option<Update<ReplicaSet>> {
        self.controller.edit(|controller| {
            controller.spec.replicas = self.replicas;
            // A rollout that is under way keeps the phase that OpenShift may have given it.
            if self.phase != RolloutPhase::Running {
                let phase = self.phase.as_str();
                controller.metadata.set_annotation(PHASE, phase);
            }
        })
    }
}

/// The ReplicationController to create for a version. It starts without pods.
pub fn new_controller(
    config: &Typed<DeploymentConfig>,
    number: i64,
) -> Result<NewReplicationController> {
    let owner = &config.object;
    let name = format!("{}-{number}", owner.name());
    let mut template = config.spec.template.clone();
    let mut selector = if config.spec.selector.is_empty() {
        template.metadata.labels.clone()
    } else {
        config.spec.selector.clone()
    };
    for labels in [&mut selector, &mut template.metadata.labels] {
        labels.insert(POD_CONFIG_LABEL.into(), owner.name().into());
        labels.insert(POD_VERSION_LABEL.into(), name.clone());
    }
    let encoded = EncodedConfig {
        api_version: owner.resource.api_version.to_string(),
        kind: owner.resource.kind.to_string(),
        metadata: EncodedMeta {
            name: owner.name().into(),
        },
        spec: config.spec.view_as()?,
    };
    let mut metadata = ObjectMeta::named(name);
    metadata.owner_references = vec![owner.controller_reference()];
    metadata.labels = (*owner.labels).clone();
    metadata.set_label(CONFIG_NAME, owner.name());
    metadata.set_annotation(CONFIG_NAME, owner.name());
    metadata.set_annotation(VERSION, number.to_string());
    metadata.set_annotation(ENCODED_CONFIG, json::canonical_text(&encoded)?);
    metadata.set_annotation(PHASE, RolloutPhase::Running.as_str());
    let spec = NewReplicationControllerSpec {
        replicas: 0,
        min_ready_seconds: config.spec.min_ready_seconds,
        selector,
        template,
    };
    Ok(NewReplicationController { metadata, spec })
}
