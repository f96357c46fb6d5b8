//! The controller of OpenShift's DeploymentConfigs. It keeps a ReplicationController for each
//! version, and runs the rollout itself, where OpenShift would start a deployer pod.
//!
//! A reconcile has two phases. [`trigger`] decides whether to start a new version. Once that has
//! been created, [`plan`] scales and deletes the versions, and makes the status.

mod plan;
#[cfg(test)]
mod tests;
mod trigger;
mod version;

use std::rc::Rc;

use self::plan::{Inputs, Step};
use self::version::{CONFIG_NAME, POD_CONFIG_LABEL, Version};
use super::rollout::is_refusal;
use crate::cache::resource::{DEPLOYMENT_CONFIGS, PODS, REPLICATION_CONTROLLERS};
use crate::cache::{Object, Typed};
use crate::engine::{Context, Propagation};
use crate::error::Result;
use crate::pods::ownership;

pub fn start(cx: &Rc<Context>) {
    cx.enqueue_on_change(DEPLOYMENT_CONFIGS);
    cx.enqueue_owner_on_change(REPLICATION_CONTROLLERS, DEPLOYMENT_CONFIGS);
    // An orphan is adopted by its label, not by a selector.
    cx.on_change(REPLICATION_CONTROLLERS, |cx, change| {
        let config = change.object.label(CONFIG_NAME);
        if !config.is_empty() && change.object.controller().is_none() {
            cx.enqueue(change.object.key.with_name(config));
        }
    });
    // The `Recreate` strategy waits for terminating pods, which no status counts.
    cx.on_change(PODS, |cx, change| {
        let config = change.object.label(POD_CONFIG_LABEL);
        if !config.is_empty() && change.new.is_none_or(|pod| pod.pod().phase.is_terminal()) {
            cx.enqueue(change.object.key.with_name(config));
        }
    });
    cx.run(DEPLOYMENT_CONFIGS, reconcile);
}

async fn reconcile(cx: &Context, owner: &Rc<Object>) -> Result {
    if owner.is_being_deleted() {
        return Ok(());
    }
    let config = &Typed::new(owner)?;
    let belongs = |object: &Object| object.label(CONFIG_NAME) == owner.name();
    ownership::adopt(cx, owner, REPLICATION_CONTROLLERS, &belongs, &[]).await?;
    let controlled = ownership::controlled(&cx.cache, owner, REPLICATION_CONTROLLERS);
    let mut versions = Version::sorted(&controlled)?;

    let triggered = trigger::plan(config, &versions, cx.now())?;
    if let Some(new) = &triggered.create {
        match cx
            .create_dependent(owner, REPLICATION_CONTROLLERS, new)
            .await
        {
            Err(error) if is_refusal(&error) => {
                let update = triggered.status_after_refusal(config, &error, cx.now());
                return cx.update_status(update).await.and(Err(error));
            }
            created => versions.push(Version::new(&created?)?),
        }
    }

    let is_running = |it: &Version| ownership::has_running_pods(&cx.cache, &it.controller.object);
    let mut old_versions = versions.iter().rev().skip(1);
    let inputs = Inputs {
        config,
        status: triggered.status,
        versions: &versions,
        are_old_pods_running: plan::is_recreate(config) && old_versions.any(is_running),
    };
    let plan = plan::plan(&inputs, cx.now());
    if let Some(time) = plan.requeue_at {
        cx.enqueue_at(&owner.key, time);
    }
    for step in &plan.steps {
        match step {
            Step::Update(update) => drop(cx.update(update).await?),
            Step::Delete(old) => {
                let policy = Some(Propagation::Background);
                cx.delete_unchanged(old, policy).await?;
            }
        }
    }
    cx.update_status(plan.status).await
}
