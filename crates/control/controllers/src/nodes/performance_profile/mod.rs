//! Keeps each PerformanceProfile's RuntimeClass, and sums up in its status what its nodes report.

mod plan;

use std::rc::Rc;
use std::time::Duration;

use plimsoll_profile::{ProfileObject, ProfileReport, profile_for_node};

use self::plan::{ClassPlan, SelectedNode, Summary};
use crate::cache::resource::{NODES, PERFORMANCE_PROFILES, RUNTIME_CLASSES};
use crate::cache::{Object, Typed};
use crate::engine::Context;
use crate::error::Result;
use crate::views::node::Node;
use crate::views::performance_profile::PerformanceProfile;

/// How soon a profile is reconciled again while another owner has its RuntimeClass. That owner may
/// be a deleted profile of the same name, whose class is about to go.
const RECHECK_DELAY: Duration = Duration::from_secs(10);

pub fn start(cx: &Rc<Context>) {
    cx.on_change(PERFORMANCE_PROFILES, |cx, _| {
        cx.enqueue_all(cx.cache.list(PERFORMANCE_PROFILES))
    });
    cx.enqueue_owner_on_change(RUNTIME_CLASSES, PERFORMANCE_PROFILES);
    cx.on_change(NODES, |cx, change| {
        let profiles = cx.cache.list(PERFORMANCE_PROFILES);
        if !profiles.is_empty() && change.alters(|node| (node.labels.clone(), report(node))) {
            cx.enqueue_all(profiles);
        }
    });
    cx.run(PERFORMANCE_PROFILES, reconcile);
}

fn report(node: &Object) -> ProfileReport {
    let node = node.view::<Node>().unwrap_or_default();
    let text = node.metadata.annotation(ProfileReport::ANNOTATION);
    serde_json::from_str(text.unwrap_or_default()).unwrap_or_default()
}

async fn reconcile(cx: &Context, object: &Rc<Object>) -> Result {
    let profile = Typed::new(object)?;
    let own: ProfileObject = object.parse()?;
    let nodes = selected_nodes(cx, &own);
    let mut summary = Summary::new(object, &own.fingerprint(), nodes);
    if summary.is_valid() && !object.is_being_deleted() {
        summary.class_problem = reconcile_class(cx, &profile).await?;
    }
    let class = cx
        .cache
        .get_cluster_scoped(RUNTIME_CLASSES, &plan::class_name(object));
    cx.update_status(plan::plan_status(
        &profile,
        &summary,
        class.as_deref(),
        cx.now(),
    ))
    .await
}

/// The nodes that the profile selects, by name.
fn selected_nodes(cx: &Context, profile: &ProfileObject) -> Vec<SelectedNode> {
    let objects = cx.cache.list(PERFORMANCE_PROFILES);
    let all: Vec<_> = objects.iter().filter_map(|it| it.parse().ok()).collect();
    let mut nodes = cx.cache.list(NODES);
    nodes.retain(|node| profile.matches_node(&node.labels));
    let describe = |node: &Rc<Object>| SelectedNode {
        name: node.name().into(),
        profile_name: profile_for_node(&all, &node.labels)
            .map_or("", ProfileObject::name)
            .into(),
        report: report(node),
    };
    nodes.iter().map(describe).collect()
}

/// Returns why the profile can't have its RuntimeClass, if it can't.
async fn reconcile_class(
    cx: &Context,
    profile: &Typed<PerformanceProfile>,
) -> Result<Option<String>> {
    let name = plan::class_name(&profile.object);
    let class = cx.cache.get_cluster_scoped(RUNTIME_CLASSES, &name);
    match plan::plan_class(profile, class.as_ref().map(Typed::new).transpose()?) {
        None => {}
        Some(ClassPlan::Create(class)) => {
            match cx
                .create_dependent(&profile.object, RUNTIME_CLASSES, &class)
                .await
            {
                Err(error) if error.code() == Some(422) => {
                    return Ok(Some(format!(
                        "the RuntimeClass {name} was refused: {error}"
                    )));
                }
                created => drop(created?),
            }
        }
        Some(ClassPlan::Update(update)) => drop(cx.update(&update).await?),
        Some(ClassPlan::Taken) => {
            cx.enqueue_after(&profile.object.key, RECHECK_DELAY);
            return Ok(Some(format!("the RuntimeClass {name} belongs to another")));
        }
    }
    Ok(None)
}
