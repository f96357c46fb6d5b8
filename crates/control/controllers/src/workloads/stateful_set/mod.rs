//! StatefulSets: numbered pods with claims of their own, started, updated and stopped in order.

mod claims;
mod plan;

use std::collections::{BTreeMap, HashSet};
use std::ops::Range;

use tokio::time::Instant;

use self::plan::{Member, Steps, plan};
use super::brakes::Brakes;
use super::history::{self, REVISION_LABEL, Revision};
use super::pace::Pace;
use super::{ownership, pod_set};
use crate::engine::*;

const NAME_LABEL: &str = "statefulset.kubernetes.io/pod-name";
const INDEX_LABEL: &str = "apps.kubernetes.io/pod-index";

pub fn start(cx: &Rc<Context>) {
    let pace = Pace::following(cx, STATEFUL_SETS);
    pace.follow_pods(cx, STATEFUL_SETS);
    cx.follow_owned(REVISIONS, STATEFUL_SETS);
    cx.read(CLAIMS);
    let brakes = Brakes::default();
    cx.reconcile(STATEFUL_SETS, async move |cx, set| {
        reconcile(cx, set, &brakes, &pace).await
    });
}

fn ordinal(set: &Object, pod: &Object) -> Option<i64> {
    let number = pod.name().strip_prefix(set.name())?.strip_prefix('-')?;
    number
        .parse::<u32>()
        .ok()
        .filter(|parsed| parsed.to_string() == number)
        .map(Into::into)
}

/// One look at one StatefulSet.
struct Look<'a> {
    cx: &'a Context,
    set: &'a Object,
    spec: &'a Value,
    /// The ordinals that should have a pod.
    range: Range<i64>,
    pods: BTreeMap<i64, &'a Rc<Object>>,
    /// The revision that all pods had when a rollout last ended.
    current: &'a Revision,
    latest: &'a Revision,
    /// New pods with lower ordinals get the current revision.
    latest_from: i64,
}

async fn reconcile(cx: &Context, set: &Object, brakes: &Brakes, pace: &Pace) -> Outcome {
    let claimed = ownership::claim_if(cx, set, PODS, &|pod| {
        set.selects(pod) && ordinal(set, pod).is_some()
    })
    .await?;
    pace.record(cx, set, claimed.len());
    if set.deleted.is_some() {
        return Ok(());
    }
    let whole = set.json();
    let (spec, revisions) = (
        &whole["spec"],
        history::record(cx, set, &whole, "controller.kubernetes.io/hash").await?,
    );
    let Some(latest) = revisions.last() else {
        return Ok(());
    };
    let current = revisions
        .iter()
        .find(|it| whole["status"]["currentRevision"] == it.object.name())
        .unwrap_or(latest);
    let (first, strategy) = (spec["ordinals"]["start"].int(), &spec["updateStrategy"]);
    let (range, is_rolling) = (
        first..first.saturating_add(spec["replicas"].int()),
        strategy["type"] != "OnDelete",
    );
    let partition = first.saturating_add(strategy["rollingUpdate"]["partition"].int());
    let latest_from = match is_rolling && strategy["rollingUpdate"].is_null() {
        true => first.saturating_add(whole["status"]["currentReplicas"].int()),
        false => partition,
    };
    // A number that is too large for `replicas` marks no surplus pod.
    let is_ordinal = |ordinal: &i64| range.contains(ordinal) || i32::try_from(*ordinal).is_ok();
    let pods = claimed
        .iter()
        .filter_map(|pod| Some((ordinal(set, pod).filter(is_ordinal)?, pod)))
        .collect();
    let look = Look {
        cx,
        set,
        spec,
        range,
        pods,
        current,
        latest,
        latest_from,
    };
    let in_order = spec["podManagementPolicy"] != "Parallel";
    let steps = plan(
        look.range.clone(),
        &look.members(),
        in_order,
        if is_rolling { partition } else { i64::MAX },
    );
    let outcome = look.act(steps, brakes).await;

    let pods = ownership::controlled(cx, set, PODS);
    let (ready, available) = pod_set::readiness(cx, set, &pods, spec["minReadySeconds"].int());
    let count = |of: &Revision| {
        pods.iter()
            .filter(|pod| pod.deleted.is_none() && pod.label(REVISION_LABEL) == of.object.name())
            .count()
    };
    let is_rolled_out = is_rolling
        && [count(latest), ready, pods.len()]
            .iter()
            .all(|count| spec["replicas"] == *count);
    // The revision that the stored status names is kept too, in case the new status can't be
    // written.
    let mut in_use: HashSet<_> = pods.iter().map(|pod| pod.label(REVISION_LABEL)).collect();
    in_use.insert(current.object.name());
    let current = if is_rolled_out { latest } else { current };
    let status = json!({
        "observedGeneration": set.generation, "replicas": pods.len(), "readyReplicas": ready, "availableReplicas": available,
        "currentReplicas": count(current), "currentRevision": current.object.name(),
        "updatedReplicas": count(latest), "updateRevision": latest.object.name(),
        "collisionCount": whole["status"]["collisionCount"].int(), "conditions": whole["status"]["conditions"],
    });
    let trimmed = history::trim(cx, spec, &revisions, |revision| {
        in_use.contains(revision.object.name())
    })
    .await;
    cx.put_status(set, whole, status)
        .await
        .and(outcome)
        .and(trimmed)
}

impl Look<'_> {
    fn members(&self) -> BTreeMap<i64, Member> {
        let (min_ready, now) = (self.spec["minReadySeconds"].int(), now());
        let member = |pod: &Object| Member {
            is_leaving: pod.deleted.is_some(),
            has_ended: pod.pod().phase.has_ended(),
            is_available: pod.pod().phase == Phase::Running
                && pod.pod().is_available(min_ready, now),
            is_updated: pod.label(REVISION_LABEL) == self.latest.object.name(),
        };
        self.pods
            .iter()
            .map(|(ordinal, pod)| (*ordinal, member(pod)))
            .collect()
    }

    fn pods_at(&self, ordinals: &[i64]) -> Vec<Rc<Object>> {
        ordinals
            .iter()
            .filter_map(|ordinal| self.pods.get(ordinal).copied())
            .cloned()
            .collect()
    }

    async fn act(&self, steps: Steps, brakes: &Brakes) -> Outcome {
        let Self { cx, set, spec, .. } = *self;
        for (ordinal, pod) in self.pods.range(self.range.clone()) {
            claims::maintain(cx, set, spec, pod, true).await?;
            // A Service for one pod selects it by this label, which an adopted pod may lack.
            if pod.is_active() && pod.label(NAME_LABEL) != pod.name() {
                let labels = json!({NAME_LABEL: pod.name(), INDEX_LABEL: ordinal.to_string()});
                cx.amend(pod, "", json!({"metadata": {"labels": labels}}))
                    .await?;
            }
        }
        let mut ended = self.pods_at(&steps.restart);
        ended.retain(|pod| {
            let pause = brakes.pause(&set.uid, pod.name(), &pod.uid, Instant::now());
            pause
                .inspect(|pause| cx.wake_in(&set.key, *pause))
                .is_none()
        });
        pod_set::delete(cx, set, &ended).await?;
        let create = async |ordinal: &i64| {
            let name = format!("{}-{ordinal}", set.name());
            claims::prepare(cx, set, spec, &name).await?;
            pod_set::create(cx, set, self.render(*ordinal, &name)).await
        };
        pod_set::in_batches(cx, set, &spec["template"], &steps.create, create).await?;
        if steps.scales_down {
            for (_, pod) in self
                .pods
                .iter()
                .filter(|(ordinal, _)| !self.range.contains(ordinal))
            {
                claims::maintain(cx, set, spec, pod, false).await?;
            }
        }
        pod_set::delete(cx, set, &self.pods_at(&steps.delete)).await
    }

    fn render(&self, ordinal: i64, name: &str) -> Value {
        let revision = if ordinal < self.latest_from {
            self.current
        } else {
            self.latest
        };
        let mut pod = match revision.object.uid == self.latest.object.uid {
            true => pod_set::from_template(self.set, &self.spec["template"], name),
            false => pod_set::from_template(self.set, &revision.template(), name),
        };
        let labels = &mut pod["metadata"]["labels"];
        labels[NAME_LABEL] = json!(name);
        labels[INDEX_LABEL] = json!(ordinal.to_string());
        labels[REVISION_LABEL] = json!(revision.object.name());
        claims::mount(self.spec, &mut pod, name);
        (pod["spec"]["hostname"], pod["spec"]["subdomain"]) =
            (json!(name), self.spec["serviceName"].clone());
        pod
    }
}
