//! The horizontal pod autoscaler: it scales a workload so that its metrics stay near their targets.
//!
//! Each autoscaler is reconciled once in a period. This file is the shell, which reads the target's
//! scale and writes the new one.
//!
//! | Module | Job |
//! |---|---|
//! | [`metrics_client`] | Reads each metric from its API |
//! | [`samples`] | Pairs each pod's usage with its request, and marks those that are starting |
//! | [`replica_calculator`] | The formulas from usage to replicas |
//! | [`proposal`] | The replicas that one metric proposes, and its status |
//! | [`behavior`] | Stabilization windows, and limits on how fast the scale changes |
//! | [`plan`] | The new scale, the status and the events |

#![deny(clippy::indexing_slicing)]

mod behavior;
mod error;
mod metrics_client;
mod plan;
mod proposal;
mod replica_calculator;
mod samples;
mod selector;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use plimsoll_model::selectors::Selector;

use self::behavior::ScalingHistory;
use self::error::ScalingError;
use self::metrics_client::MetricsClient;
use self::plan::{Inputs, Plan, Proposals};
use self::proposal::Workload;
use self::replica_calculator::Tolerance;
use crate::cache::resource::{HORIZONTAL_POD_AUTOSCALERS, PODS};
use crate::cache::{Key, Object, Typed};
use crate::engine::Context;
use crate::error::Result;
use crate::json::Preserved;
use crate::views::horizontal_pod_autoscaler::HorizontalPodAutoscaler;
use crate::views::scale::Scale;

/// How often a write of the scale is tried while it conflicts with the target's own updates.
const SCALE_ATTEMPTS: usize = 5;

/// What is remembered of each autoscaler between reconciles.
#[derive(Default)]
struct AutoscalerStore {
    histories: RefCell<BTreeMap<Key, ScalingHistory>>,
    /// The selector of each target's pods.
    selectors: RefCell<BTreeMap<Key, Selector>>,
}

impl AutoscalerStore {
    fn forget(&self, autoscaler: &Key) {
        self.histories.borrow_mut().remove(autoscaler);
        self.selectors.borrow_mut().remove(autoscaler);
    }

    /// Another autoscaler that selects some of these pods. The two would undo each other's work.
    fn overlapping(&self, autoscaler: &Key, pods: &[Rc<Object>]) -> Option<Key> {
        let selectors = self.selectors.borrow();
        let mut others = selectors
            .range(autoscaler.with_name("")..)
            .take_while(|(key, _)| key.namespace == autoscaler.namespace)
            .filter(|(key, _)| *key != autoscaler);
        let (key, _) =
            others.find(|(_, selector)| pods.iter().any(|pod| selector.matches(&pod.labels)))?;
        Some(key.clone())
    }
}

pub fn start(cx: &Rc<Context>) {
    let store = Rc::new(AutoscalerStore::default());
    let shared = store.clone();
    cx.on_change(HORIZONTAL_POD_AUTOSCALERS, move |cx, change| {
        let spec = |it: &Object| Some(it.view::<HorizontalPodAutoscaler>().ok()?.spec);
        if change.new.is_none() {
            shared.forget(&change.object.key);
        } else if change.alters(spec) {
            cx.enqueue(change.object.key.clone());
        }
    });
    cx.watch(PODS);
    cx.run(HORIZONTAL_POD_AUTOSCALERS, async move |cx, autoscaler| {
        reconcile(cx, autoscaler, &store).await
    });
}

async fn reconcile(cx: &Context, object: &Rc<Object>, store: &AutoscalerStore) -> Result {
    let key = &object.key;
    cx.enqueue_after(key, cx.args.autoscaling.period);
    let mut autoscaler = Typed::<HorizontalPodAutoscaler>::new(object)?;
    let mut history = store.histories.borrow_mut().remove(key).unwrap_or_default();
    let plan = scale_target(cx, &mut autoscaler, &mut history, store).await;
    store.histories.borrow_mut().insert(key.clone(), history);
    // The autoscaler may have been deleted meanwhile, and nothing else would remove its entries.
    if cx.cache.by_uid(object.uid.as_str()).is_none() {
        store.forget(key);
    }
    for event in plan.events {
        cx.record(object, event);
    }
    let update = autoscaler.edit(|autoscaler| {
        autoscaler.status = plan.status;
        autoscaler.status.observed_generation = Some(object.generation).filter(|it| *it > 0);
    });
    cx.update_status(update).await
}

/// Makes the plan and writes its scale. The plan that is returned includes how that went.
async fn scale_target(
    cx: &Context,
    autoscaler: &mut Typed<HorizontalPodAutoscaler>,
    history: &mut ScalingHistory,
    store: &AutoscalerStore,
) -> Plan {
    let now = cx.now();
    let (path, scale) = match get_scale(cx, autoscaler).await {
        Ok(found) => found,
        Err(error) => return Plan::without_scale(autoscaler, error, now),
    };
    let current_replicas = scale.spec.replicas;
    let proposals = if plan::needs_metrics(autoscaler, current_replicas) {
        collect_proposals(cx, autoscaler, &scale, store).await
    } else {
        Ok(Vec::new())
    };
    let inputs = Inputs {
        autoscaler,
        current_replicas,
        proposals,
        downscale_stabilization: cx.args.autoscaling.stabilization,
    };
    let mut plan = plan::plan(inputs, history, now);
    if let Some(rescale) = plan.rescale.take() {
        let write = async {
            if let Some(status) = plan.status_before(&rescale, now)
                && let Some(update) = autoscaler.edit(|it| it.status = status)
            {
                *autoscaler = Typed::new(&cx.update_subresource(&update, "/status").await?)?;
            }
            update_scale(cx, &path, scale, rescale.to).await
        };
        let written = write.await;
        plan.record_rescale(&rescale, written, history, now);
    }
    plan
}

/// The path of the target's `scale` subresource, and what it holds.
async fn get_scale(
    cx: &Context,
    autoscaler: &Typed<HorizontalPodAutoscaler>,
) -> Result<(String, Preserved<Scale>)> {
    let target = &autoscaler.spec.scale_target_ref;
    let discovery = &cx.cache.discovery;
    let resource = discovery.preferred(&target.api_version, &target.kind);
    let key = autoscaler.object.key.with_name(&target.name);
    let path = format!("{}/scale", resource.await?.path(&key));
    let scale = cx.get(&path).await?;
    Ok((path, scale))
}

/// A conflict is tried again, unless someone else has changed the number of replicas.
async fn update_scale(
    cx: &Context,
    path: &str,
    mut scale: Preserved<Scale>,
    replicas: i64,
) -> Result {
    let replicas_before = scale.spec.replicas;
    let mut retries = 1..SCALE_ATTEMPTS;
    loop {
        scale.spec.replicas = replicas;
        match cx.put(path, &scale).await {
            Err(conflict) if conflict.code() == Some(409) && retries.next().is_some() => {
                scale = cx.get(path).await?;
                if scale.spec.replicas != replicas_before {
                    return Err(conflict);
                }
            }
            result => return result,
        }
    }
}

/// Finds the target's pods, and asks each metric for its proposal.
async fn collect_proposals(
    cx: &Context,
    autoscaler: &Typed<HorizontalPodAutoscaler>,
    scale: &Scale,
    store: &AutoscalerStore,
) -> Result<Proposals, ScalingError> {
    let key = &autoscaler.object.key;
    let pod_selector = &scale.status.selector;
    let selector = selector::parse(pod_selector)
        .ok_or_else(|| ScalingError::InvalidSelector(pod_selector.clone()))?;
    let mut pods = cx.cache.list_in(PODS, &key.namespace);
    pods.retain(|pod| selector.matches(&pod.labels));
    store.selectors.borrow_mut().insert(key.clone(), selector);
    if let Some(other) = store.overlapping(key, &pods) {
        return Err(ScalingError::AmbiguousSelector(other));
    }
    let behavior = autoscaler.spec.behavior.as_ref();
    let workload = Workload {
        pods: &pods,
        spec_replicas: scale.spec.replicas,
        status_replicas: scale.status.replicas,
        tolerance: Tolerance::new(behavior, cx.args.autoscaling.tolerance),
    };
    let client = MetricsClient {
        cx,
        namespace: &key.namespace,
        pod_selector,
    };
    let mut proposals = Vec::new();
    for metric in &autoscaler.spec.metrics {
        proposals.push(client.propose(metric, &workload).await);
    }
    Ok(proposals)
}
