//! Decides whether a DeploymentConfig starts a new version, and reports the features that we lack.

use super::version::{Version, new_controller};
use crate::cache::{Typed, Update};
use crate::error::{Error, Result};
use crate::json::TemplateJson;
use crate::views::deployment_config::{
    DeploymentConfig, DeploymentConfigSpec, DeploymentConfigStatus, DeploymentConfigStrategyType,
    DeploymentDetails, NewReplicationController, Trigger, TriggerType,
};
use crate::views::{Condition, Conditions, Time};
use crate::workloads::rollout::status::{PROGRESSING, set_condition};

const SUPPORTED: &str = "Supported";

pub struct TriggerPlan {
    pub create: Option<NewReplicationController>,
    /// The status so far, which holds once `create` has succeeded.
    pub status: DeploymentConfigStatus,
}

/// `versions` come with the latest last.
pub fn plan(
    config: &Typed<DeploymentConfig>,
    versions: &[Version],
    now: Time,
) -> Result<TriggerPlan> {
    let spec = &config.spec;
    let mut status = config.status.clone();
    let unsupported = Unsupported::find(spec);
    set_supported(&mut status.conditions, unsupported.as_ref(), now);

    // An image is blank where an ImageChange trigger is meant to fill it in.
    let mut containers = spec.template.spec.containers.iter();
    let has_images = containers.all(|container| !container.image.trim().is_empty());
    let is_blocked = unsupported.is_some_and(|unsupported| unsupported.blocks_rollouts());
    let may_roll_out = !spec.paused && has_images && !is_blocked;

    let watches_template = spec.triggers.is_none() || has_trigger(spec, TriggerType::ConfigChange);
    let is_triggered = watches_template && has_new_template(spec, versions)?;
    let existing = versions.last().map_or(0, |version| version.number);
    let triggered = existing.saturating_add((may_roll_out && is_triggered).into());
    // A user starts a version by hand by raising `status.latestVersion`.
    let latest = triggered.max(status.latest_version.unwrap_or_default());
    status.latest_version = Some(latest);

    let mut create = None;
    if may_roll_out && latest > existing {
        create = Some(new_controller(config, latest)?);
        let r#type = if is_triggered {
            TriggerType::ConfigChange
        } else {
            TriggerType::Manual
        };
        let causes = vec![Trigger { r#type }];
        *status.details = DeploymentDetails { causes }.into();
    }
    Ok(TriggerPlan { create, status })
}

impl TriggerPlan {
    /// The status to write if the API server has refused `create`. It names no new version.
    pub fn status_after_refusal(
        &self,
        config: &Typed<DeploymentConfig>,
        error: &Error,
        now: Time,
    ) -> Option<Update<DeploymentConfig>> {
        let reason = "ReplicationControllerCreateError";
        let refused = Condition::new(PROGRESSING, false, reason, error.to_string());
        config.edit(|DeploymentConfig { status, .. }| {
            status.latest_version.get_or_insert(0);
            status.conditions = self.status.conditions.clone();
            set_condition(&mut status.conditions, refused, now);
        })
    }
}

fn has_trigger(spec: &DeploymentConfigSpec, r#type: TriggerType) -> bool {
    let mut triggers = spec.triggers.iter().flatten();
    triggers.any(|trigger| trigger.r#type == r#type)
}

fn has_new_template(spec: &DeploymentConfigSpec, versions: &[Version]) -> Result<bool> {
    match versions.last() {
        Some(latest) => Ok(!latest.has_template(&TemplateJson::new(&spec.template)?)?),
        None => Ok(true),
    }
}

/// A feature of OpenShift that a DeploymentConfig asks for, and that we lack.
#[derive(Debug, PartialEq, thiserror::Error)]
enum Unsupported {
    #[error("The hook spec.strategy.{params}.{hook} is not supported, so nothing is rolled out.")]
    Hook {
        params: &'static str,
        hook: &'static str,
    },
    #[error("The Custom strategy is not supported, so nothing is rolled out.")]
    CustomStrategy,
    #[error("spec.test is not supported, so nothing is rolled out.")]
    Test,
    #[error("The ImageChange trigger is not supported.")]
    ImageChangeTrigger,
}

impl Unsupported {
    fn find(spec: &DeploymentConfigSpec) -> Option<Self> {
        let strategy = &spec.strategy;
        for (params, it) in [
            ("rollingParams", &strategy.rolling_params),
            ("recreateParams", &*strategy.recreate_params),
        ] {
            for (hook, value) in [("pre", &it.pre), ("mid", &it.mid), ("post", &it.post)] {
                if value.is_some() {
                    return Some(Self::Hook { params, hook });
                }
            }
        }
        let is_custom = strategy.r#type == DeploymentConfigStrategyType::Custom;
        if is_custom || strategy.custom_params.is_some() {
            Some(Self::CustomStrategy)
        } else if spec.test {
            Some(Self::Test)
        } else {
            has_trigger(spec, TriggerType::ImageChange).then_some(Self::ImageChangeTrigger)
        }
    }

    /// Whether it would be unsafe to roll out without the feature.
    fn blocks_rollouts(&self) -> bool {
        *self != Self::ImageChangeTrigger
    }
}

fn set_supported(conditions: &mut Conditions, unsupported: Option<&Unsupported>, now: Time) {
    let Some(unsupported) = unsupported else {
        return conditions.remove(SUPPORTED);
    };
    let condition = Condition::new(SUPPORTED, false, "Unsupported", unsupported.to_string());
    set_condition(conditions, condition.clone(), now);
    // The message names the feature, so it is kept current even while the reason stays the same.
    conditions.set(condition, now);
}
