//! StatefulSets: numbered pods with claims of their own, started, updated and stopped in order.

use std::collections::BTreeMap;
use std::ops::Range;

use tokio::time::Instant;

use super::brakes::Brakes;
use super::history::{self, REVISION_LABEL, Revision};
use super::{ownership, pod_set};
use crate::engine::*;

pub fn start(cx: &Rc<Context>) {
    cx.follow(STATEFUL_SETS);
    cx.follow_owned(PODS, STATEFUL_SETS);
    cx.follow_owned(REVISIONS, STATEFUL_SETS);
    cx.read(CLAIMS);
    let brakes = Brakes::default();
    cx.reconcile(STATEFUL_SETS, async move |cx, set| reconcile(cx, set, &brakes).await);
}

#[derive(Clone, Copy, Debug, Default)]
struct Member {
    is_leaving: bool,
    has_ended: bool,
    is_available: bool,
    is_updated: bool,
}

#[derive(Debug, PartialEq)]
enum Step {
    Create(i64),
    Delete(i64),
}

/// `updates_from` is the lowest ordinal that is rolled to the latest revision.
fn plan(range: Range<i64>, members: &BTreeMap<i64, Member>, in_order: bool, updates_from: i64) -> Vec<Step> {
    let mut steps = Vec::new();
    for ordinal in range.clone() {
        let member = members.get(&ordinal);
        match member {
            None => steps.push(Step::Create(ordinal)),
            Some(member) if member.has_ended && !member.is_leaving => steps.push(Step::Delete(ordinal)),
            Some(_) => {}
        }
        if (in_order && member.is_none_or(|it| it.is_leaving || !it.is_available)) || steps.len() >= pod_set::BURST {
            return steps;
        }
    }
    let surplus = || members.iter().filter(|(ordinal, _)| !range.contains(ordinal));
    let first_unwell = surplus().find(|(_, member)| !member.is_available).map(|(ordinal, _)| ordinal);
    for (ordinal, member) in surplus().rev() {
        if !member.is_leaving && (!in_order || member.is_available || first_unwell == Some(ordinal)) {
            steps.push(Step::Delete(*ordinal));
        }
        if in_order {
            return steps;
        }
    }
    for ordinal in (updates_from.max(range.start)..range.end).rev() {
        let Some(member) = members.get(&ordinal).filter(|it| !it.is_leaving && !it.has_ended) else { break };
        steps.extend((!member.is_updated).then_some(Step::Delete(ordinal)));
        if !member.is_updated || !member.is_available {
            break;
        }
    }
    steps
}

fn ordinal(set: &Object, pod: &Object) -> Option<i64> {
    let number = pod.name().strip_prefix(set.name())?.strip_prefix('-')?;
    number.parse::<u32>().ok().filter(|parsed| parsed.to_string() == number).map(Into::into)
}

async fn reconcile(cx: &Context, set: &Object, brakes: &Brakes) -> Outcome {
    let claimed = ownership::claim_with(cx, set, PODS, &|pod| ordinal(set, pod).is_some(), &[]).await?;
    if set.deleted.is_some() {
        return Ok(());
    }
    let (whole, pods): (_, BTreeMap<_, _>) =
        (set.json(), claimed.iter().filter_map(|pod| Some((ordinal(set, pod)?, pod))).collect());
    let (spec, revisions) = (&whole["spec"], history::record(cx, set, &whole, "controller.kubernetes.io/hash").await?);
    let Some(latest) = revisions.last() else { return Ok(()) };
    let current = revisions.iter().find(|it| whole["status"]["currentRevision"] == it.object.name()).unwrap_or(latest);
    let first = spec["ordinals"]["start"].int();
    let (range, is_rolling) = (first..first + spec["replicas"].int(), spec["updateStrategy"]["type"] != "OnDelete");
    let partition = first + spec["updateStrategy"]["rollingUpdate"]["partition"].int();
    let member = |pod: &Object| Member {
        is_leaving: pod.deleted.is_some(),
        has_ended: pod.pod().phase.has_ended(),
        is_available: pod.pod().phase == Phase::Running && pod.pod().is_available(spec["minReadySeconds"].int(), now()),
        is_updated: pod.label(REVISION_LABEL) == latest.object.name(),
    };
    let members = pods.iter().map(|(ordinal, pod)| (*ordinal, member(pod))).collect();
    let steps = plan(
        range.clone(),
        &members,
        spec["podManagementPolicy"] != "Parallel",
        if is_rolling { partition } else { i64::MAX },
    );
    let acted = async {
        for (ordinal, pod) in &pods {
            keep_claims(cx, set, spec, pod.name(), Some((pod, range.contains(ordinal)))).await?;
        }
        let (mut new, mut doomed) = (Vec::new(), Vec::new());
        for step in steps {
            match step {
                Step::Create(ordinal) => {
                    let pod =
                        render(set, spec, if is_rolling && ordinal < partition { current } else { latest }, ordinal);
                    keep_claims(cx, set, spec, pod["metadata"]["name"].text(), None).await?;
                    new.push(pod);
                }
                Step::Delete(ordinal) => {
                    let (pod, is_failure) = (pods[&ordinal], members[&ordinal].has_ended && range.contains(&ordinal));
                    match is_failure.then(|| brakes.pause(&set.uid, pod.name(), &pod.uid, Instant::now())).flatten() {
                        Some(pause) => cx.wake_in(&set.key, pause),
                        None => doomed.push(pod.clone()),
                    }
                }
            }
        }
        pod_set::delete(cx, set, &doomed).await?;
        pod_set::create(cx, set, new).await
    };
    let outcome = acted.await;

    let pods = ownership::controlled(cx, set, PODS);
    let (ready, available) = pod_set::readiness(cx, set, &pods, spec["minReadySeconds"].int());
    let count = |of: &Revision| {
        pods.iter().filter(|pod| pod.deleted.is_none() && pod.label(REVISION_LABEL) == of.object.name()).count()
    };
    let is_rolled_out = is_rolling && [count(latest), ready, pods.len()].iter().all(|count| spec["replicas"] == *count);
    let current = if is_rolled_out { latest } else { current };
    let status = json!({
        "observedGeneration": set.generation, "replicas": pods.len(), "readyReplicas": ready, "availableReplicas": available,
        "currentReplicas": count(current), "currentRevision": current.object.name(),
        "updatedReplicas": count(latest), "updateRevision": latest.object.name(),
        "collisionCount": whole["status"]["collisionCount"].int(), "conditions": whole["status"]["conditions"],
    });
    let is_used =
        |it: &Object| it.uid == current.object.uid || pods.iter().any(|pod| pod.label(REVISION_LABEL) == it.name());
    history::trim(cx, spec, &revisions, is_used).await?;
    cx.put_status(set, whole, status).await.and(outcome)
}

fn render(set: &Object, spec: &Value, revision: &Revision, ordinal: i64) -> Value {
    let (mut pod, name) = (pod_set::from_template(set, &revision.template()), format!("{}-{ordinal}", set.name()));
    let labels = &mut pod["metadata"]["labels"];
    labels["statefulset.kubernetes.io/pod-name"] = json!(name);
    labels["apps.kubernetes.io/pod-index"] = json!(ordinal.to_string());
    labels[REVISION_LABEL] = json!(revision.object.name());
    for volume in spec["volumeClaimTemplates"].items().iter().map(|template| template["metadata"]["name"].text()) {
        pod["spec"]["volumes"].retain(|other| other["name"] != volume);
        pod["spec"]["volumes"]
            .push(json!({"name": volume, "persistentVolumeClaim": {"claimName": format!("{volume}-{name}")}}));
    }
    (pod["spec"]["hostname"], pod["spec"]["subdomain"]) = (json!(name), spec["serviceName"].clone());
    pod["metadata"]["name"] = json!(name);
    pod
}

/// Makes a pod's claims, and gives them the owner that the retention policy calls for. `existing` is the pod, with
/// whether it is still wanted.
async fn keep_claims(
    cx: &Context,
    set: &Object,
    spec: &Value,
    name: &str,
    existing: Option<(&Object, bool)>,
) -> Outcome {
    let policy = &spec["persistentVolumeClaimRetentionPolicy"];
    let owner = match existing {
        Some((pod, false)) if policy["whenScaled"] == "Delete" => Some(pod.as_owner()),
        _ => (policy["whenDeleted"] == "Delete").then(|| set.as_owner()),
    };
    let is_ours = |it: &Value| it["uid"] == set.uid.as_str() || (it["kind"] == "Pod" && it["name"] == name);
    for template in spec["volumeClaimTemplates"].items() {
        let key = set.key.beside(&format!("{}-{name}", template["metadata"]["name"].text()));
        match cx.store.get(CLAIMS, &key) {
            Some(claim)
                if existing.is_none()
                    && (claim.deleted.is_some()
                        || claim.owners.iter().any(|it| it.kind == "Pod" && it.name == name)) =>
            {
                return Err(Error::Malformed(format!("the claim {key} of an earlier pod is still being deleted")));
            }
            Some(claim) => {
                let before = json!(*claim.owners);
                let mut owners = before.clone();
                owners.retain(|it| !is_ours(it));
                if !owners.items().iter().any(|other| other["controller"] == true) {
                    owner.iter().for_each(|owner| owners.push(owner.clone()));
                }
                if owners != before {
                    let mut edited = claim.json();
                    edited["metadata"]["ownerReferences"] = owners;
                    cx.put(&claim, "", &edited).await?;
                }
            }
            None if existing
                .is_none_or(|(pod, is_wanted)| is_wanted && pod.is_active() && pod.pod().phase == Phase::Pending) =>
            {
                let from = &template["metadata"];
                let mut labels = from["labels"].clone();
                spec["selector"]["matchLabels"].entries().for_each(|(key, value)| labels[key] = value.clone());
                let metadata = json!({
                    "name": key.name, "labels": labels, "annotations": from["annotations"], "finalizers": from["finalizers"],
                    "ownerReferences": Vec::from_iter(&owner),
                });
                let created =
                    cx.create(CLAIMS, &key.namespace, &json!({"metadata": metadata, "spec": template["spec"]})).await;
                created.inspect_err(|error| {
                    cx.warn(set, "FailedCreate", format!("Error creating the claim {}: {error}", key.name))
                })?;
            }
            None => {}
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::Step::{Create, Delete};
    use super::*;

    /// One letter for each ordinal: well, old, starting, leaving, failed, or none.
    fn steps(replicas: i64, pods: &str, in_order: bool, partition: i64) -> Vec<Step> {
        let member = |letter| Member {
            is_leaving: letter == 'l',
            has_ended: letter == 'f',
            is_available: "wo".contains(letter),
            is_updated: letter != 'o',
        };
        let members =
            (0..).zip(pods.chars()).filter(|(_, letter)| *letter != '-').map(|(at, letter)| (at, member(letter)));
        plan(0..replicas, &members.collect(), in_order, partition)
    }

    #[test]
    fn in_order_each_step_waits_for_the_one_before() {
        assert_eq!(steps(3, "w", true, 0), [Create(1)]);
        assert_eq!(steps(3, "ws", true, 0), []);
        assert_eq!(steps(3, "f-", true, 0), [Delete(0)]);
        assert_eq!(steps(1, "www", true, 0), [Delete(2)]);
        assert_eq!(steps(1, "wwl", true, 0), []);
        assert_eq!(steps(1, "wss", true, 0), []);
    }

    #[test]
    fn in_parallel_only_updates_wait() {
        assert_eq!(steps(3, "s--ww", false, 0), [Create(1), Create(2), Delete(4), Delete(3)]);
        assert_eq!(steps(3, "oow", false, 0), [Delete(1)]);
        assert_eq!(steps(3, "oos", false, 0), []);
        assert_eq!(steps(3, "oow", false, 2), []);
    }
}
