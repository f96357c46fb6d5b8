//! The pods that a running Job lacks, or has too many of.

use std::collections::HashSet;

use super::FINALIZER;
use super::backoff::{Backoff, ended_at};
use super::ledger::{Account, IndexFailures, index_of, is_indexed, waits_for_the_end};
use super::policy::Tally;
use crate::engine::*;
use crate::workloads::pod_set::{self, BURST, LONGEST_PREFIX, Names};
use crate::workloads::ranking;

const INDEX: &str = "batch.kubernetes.io/job-completion-index";
const FAILURES: &str = "batch.kubernetes.io/job-index-failure-count";
const IGNORED_FAILURES: &str = "batch.kubernetes.io/job-index-ignored-failure-count";

fn wanted(spec: &Value, tally: &Tally) -> usize {
    let parallelism = spec["parallelism"].int_or(1);
    let count = match spec["completions"].as_i64() {
        _ if spec["suspend"] == true => 0,
        // In a work queue, the first success means that no work is left for a new pod.
        None if tally.succeeded > 0 => return tally.active,
        None => parallelism,
        Some(completions) => completions.saturating_sub(tally.succeeded).min(parallelism),
    };
    count.try_into().unwrap_or_default()
}

/// The pods without an index of their own, and then those beyond the number wanted that have done
/// the least work.
pub fn surplus(spec: &Value, tally: &Tally, mut active: Vec<Rc<Object>>) -> Vec<Rc<Object>> {
    ranking::sort_by_work_done(&mut active);
    let mut seen = HashSet::new();
    let has_own_index =
        |pod: &Rc<Object>| index_of(spec, pod).is_some_and(|index| seen.insert(index));
    let (useful, mut doomed): (Vec<_>, Vec<_>) = match is_indexed(spec) {
        true => active.into_iter().rev().partition(has_own_index),
        false => (active.into_iter().rev().collect(), Vec::new()),
    };
    doomed.extend(useful.into_iter().skip(wanted(spec, tally)).rev());
    doomed.truncate(BURST);
    doomed
}

/// A pod that is to be created.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NewPod {
    index: Option<i64>,
    /// Only with a limit for each index.
    failures: Option<IndexFailures>,
}

#[derive(Debug, Default, PartialEq)]
pub struct Missing {
    pub pods: Vec<NewPod>,
    /// When the next pause after a failure ends.
    pub wait_until: Option<i64>,
}

pub fn missing(
    spec: &Value,
    account: &Account,
    backoff: Backoff,
    pods: &[Rc<Object>],
    now: i64,
) -> Missing {
    let holds_a_place = |pod: &&Rc<Object>| {
        pod.is_active() || (waits_for_the_end(spec) && !pod.pod().phase.has_ended())
    };
    let (tally, per_index) = (&account.tally, !spec["backoffLimitPerIndex"].is_null());
    let count = wanted(spec, tally)
        .saturating_sub(pods.iter().filter(holds_a_place).count())
        .min(BURST);
    let pause = |backoff: Backoff| backoff.until().filter(|until| now < *until);
    if count == 0 {
        return Missing::default();
    } else if !per_index && pause(backoff).is_some() {
        return Missing {
            pods: Vec::new(),
            wait_until: pause(backoff),
        };
    } else if !is_indexed(spec) {
        return Missing {
            pods: vec![NewPod::default(); count],
            wait_until: None,
        };
    }
    let mut taken = tally.completed_indexes.clone().union(&tally.failed_indexes);
    pods.iter()
        .filter(holds_a_place)
        .filter_map(|pod| index_of(spec, pod))
        .for_each(|index| taken.insert(index));
    let mut missing = Missing::default();
    for index in taken.gaps(spec["completions"].int()).take(count) {
        let predecessor = account.predecessors.get(&index);
        let failures = predecessor
            .map(|pod| IndexFailures::after(spec, pod))
            .unwrap_or_default();
        match predecessor.and_then(|pod| {
            pause(Backoff {
                failures: failures.total(),
                since: ended_at(pod),
            })
        }) {
            Some(until) => {
                missing.wait_until = Some(until.min(missing.wait_until.unwrap_or(until)))
            }
            None => missing.pods.push(NewPod {
                index: Some(index),
                failures: per_index.then_some(failures),
            }),
        }
    }
    missing
}

pub async fn create(cx: &Context, job: &Object, template: &Value, pods: Vec<NewPod>) -> Outcome {
    let mut names = Names::new(cx, job);
    let named: Vec<_> = pods
        .into_iter()
        .map(|pod| (names.take(&prefix(job, pod.index), ""), pod))
        .collect();
    let create = async |(name, pod): &(String, NewPod)| {
        pod_set::create(cx, job, render(job, template, name, pod)).await
    };
    pod_set::in_batches(cx, job, template, &named, create).await
}

/// The Job's name gives way to the index if both don't fit.
fn prefix(job: &Object, index: Option<i64>) -> String {
    let Some(index) = index else {
        return pod_set::prefix(job);
    };
    let ending = format!("-{index}-");
    format!(
        "{:.room$}{ending}",
        job.name(),
        room = LONGEST_PREFIX.saturating_sub(ending.len())
    )
}

fn render(job: &Object, template: &Value, name: &str, new: &NewPod) -> Value {
    let mut pod = pod_set::from_template(job, template, name);
    let metadata = &mut pod["metadata"];
    metadata["finalizers"].retain(|finalizer| finalizer != FINALIZER);
    metadata["finalizers"].push(json!(FINALIZER));
    let Some(index) = new.index else { return pod };
    metadata["generateName"] = json!(prefix(job, new.index));
    (metadata["labels"][INDEX], metadata["annotations"][INDEX]) =
        (json!(index.to_string()), json!(index.to_string()));
    if let Some(IndexFailures { counted, ignored }) = new.failures {
        metadata["annotations"][FAILURES] = json!(counted.to_string());
        if ignored > 0 {
            metadata["annotations"][IGNORED_FAILURES] = json!(ignored.to_string());
        }
    }
    pod["spec"]["hostname"] = json!(format!("{}-{index}", job.name()));
    let source = json!({"fieldRef": {"fieldPath": format!("metadata.labels['{INDEX}']")}});
    let variable = json!({"name": "JOB_COMPLETION_INDEX", "valueFrom": source});
    for list in ["initContainers", "containers"] {
        let containers = pod["spec"][list].as_array_mut().into_iter().flatten();
        for container in containers.filter(|it| {
            it["env"]
                .items()
                .iter()
                .all(|own| own["name"] != variable["name"])
        }) {
            container["env"].push(variable.clone());
        }
    }
    pod
}

#[cfg(test)]
mod tests {
    use super::super::ledger::account;
    use super::super::ledger::tests::pod;
    use super::super::policy::verdict;
    use super::*;
    use crate::workloads::extremes::{self, count, pick};

    fn doomed(spec: &Value, mut status: Value, pods: &[Rc<Object>]) -> Vec<String> {
        let tally = account(spec, &mut status, pods).tally;
        surplus(spec, &tally, pods.to_vec())
            .iter()
            .map(|pod| pod.name().to_owned())
            .collect()
    }

    #[test]
    fn the_pod_that_has_done_the_most_work_stays() {
        let spec = json!({"completionMode": "Indexed", "completions": 9, "parallelism": 2});
        assert_eq!(
            doomed(
                &spec,
                json!({}),
                &[pod("a", 0, "Pending"), pod("b", 0, "Running")]
            ),
            ["a"]
        );
        let three = [
            pod("a", 0, "Running"),
            pod("b", 1, "Pending"),
            pod("c", 2, "Running"),
        ];
        assert_eq!(doomed(&spec, json!({}), &three), ["b"]);
        assert!(
            doomed(
                &spec,
                json!({"completedIndexes": "0"}),
                &[pod("a", 0, "Running")]
            )
            .is_empty()
        );
    }

    #[test]
    fn extreme_jobs_get_bounded_plans() {
        extremes::for_seeds(1000, |rng| {
            let (is_indexed, completions) = (rng.bool(), count(rng));
            let rule = json!({"action": pick(rng, &["Ignore", "FailIndex", "FailJob"]), "onExitCodes": {"operator": "In", "values": [1]}});
            let spec = json!({
                "completions": (is_indexed || rng.bool()).then_some(completions), "parallelism": count(rng),
                "completionMode": is_indexed.then_some("Indexed"), "backoffLimit": count(rng),
                "backoffLimitPerIndex": (is_indexed && rng.bool()).then(|| count(rng)),
                "podFailurePolicy": rng.bool().then(|| json!({"rules": [rule]})),
                "successPolicy": {"rules": [{"succeededIndexes": "0-2147483646", "succeededCount": count(rng)}]},
            });
            let done = pick(rng, &["", "0", "1-2147483645"]);
            let mut status =
                json!({"succeeded": count(rng), "failed": count(rng), "completedIndexes": done});
            let pods = extremes::pods(rng);
            let account = account(&spec, &mut status, &pods);
            verdict(&spec, &account.tally);
            let mut backoff = Backoff::default();
            backoff.record(&account.newly_counted, 1_800_000_000);
            assert!(backoff.until() <= Some(1_800_000_600));
            let new = missing(&spec, &account, backoff, &pods, 1_800_000_000).pods;
            assert!(new.len() <= BURST.min(spec["parallelism"].int() as usize));
            let is_open =
                |index| index < completions && !account.tally.completed_indexes.contains(index);
            assert!(new.iter().filter_map(|pod| pod.index).all(is_open));
            assert!(account.released.iter().all(|pod| !pod.is_active()));
            assert_eq!(
                account
                    .tally
                    .completed_indexes
                    .count_in_common(&account.tally.failed_indexes),
                0
            );
        });
    }
}
