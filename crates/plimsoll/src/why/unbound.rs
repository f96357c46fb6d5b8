//! Explains why a pod has no node. It lists the cluster and runs the scheduler's filters itself, so
//! the answer doesn't depend on which scheduler the cluster runs.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use anyhow::bail;
use jiff::Timestamp;
use plimsoll_api::Client;
use plimsoll_model::{Interned, PodPhase, Quantity};
use plimsoll_placement::objects::{Assignment, Node, PodDecoder, SchedulingConstraints};
use plimsoll_placement::{
    Diagnosis, EquivalenceClass, FilterReason, NodeResult, PreFilterError, SchedulerCache,
    SchedulerProfile, preempt,
};
use serde_json::Value;

use super::objects::Pod;

/// A list of nodes or pods shows this many names, and counts the rest.
const MAX_NAMES: usize = 3;

/// `json` is the whole object from which `pod` was read.
pub async fn explain(client: &Client, full_name: &str, pod: &Pod, json: &Value) -> Vec<String> {
    if pod.is_terminating() {
        return vec![format!(
            "{full_name} is being deleted, and never had a node."
        )];
    }
    if pod.phase() != PodPhase::Pending {
        let cause = pod.status.cause.text();
        return vec![format!("{full_name} has ended without a node. {cause}")];
    }
    let gates: Vec<_> = pod
        .spec
        .scheduling_gates
        .iter()
        .map(|it| &*it.name)
        .collect();
    if !gates.is_empty() {
        let gates = gates.join(", ");
        return vec![format!(
            "{full_name} is Pending: it waits for its scheduling gates to go: {gates}."
        )];
    }
    let scheduler_message = pod.status.conditions.cause_of("PodScheduled");
    match diagnose(client, full_name, json, &scheduler_message).await {
        Ok(lines) => lines,
        Err(error) => vec![
            format!("{full_name} is Pending."),
            match scheduler_message.as_str() {
                "" => "Its scheduler has said nothing yet.".into(),
                message => format!("Its scheduler says: {message}"),
            },
            format!("The nodes can't be checked from here: {error}"),
        ],
    }
}

async fn diagnose(
    client: &Client,
    full_name: &str,
    json: &Value,
    scheduler_message: &str,
) -> anyhow::Result<Vec<String>> {
    let mut decoder = PodDecoder::default();
    let decoded = decoder.decode(&serde_json::to_vec(json)?)?;
    let Assignment::Unbound(unbound) = decoded.assignment else {
        bail!("the pod has a node");
    };
    let constraints = &unbound.constraints;
    let cache = plimsoll_scheduler::snapshot(client, decoder).await?;
    let profile = Interned::new(SchedulerProfile::default());
    let class = EquivalenceClass::new(&cache, &decoded.pod, constraints, &profile);

    let diagnosis = Diagnosis::new(&cache, &class);
    if !diagnosis.has_nodes() {
        return Ok(vec![format!(
            "{full_name} is Pending: the cluster has no nodes."
        )]);
    }
    let results = match &diagnosis.results {
        Ok(results) => results,
        Err(PreFilterError::Unsupported(field)) => {
            bail!("Plimsoll doesn't know the rules for {field}");
        }
        Err(error) => return Ok(vec![format!("{full_name} is Pending: {error}.")]),
    };
    if results.iter().any(|result| result.reasons.is_empty()) {
        return Ok(explain_feasible(
            full_name,
            results,
            constraints,
            scheduler_message,
        ));
    }

    let node_count = results.len();
    let mut lines = vec![format!(
        "{full_name} is Pending: 0/{node_count} nodes are available."
    )];
    lines.extend(nodes_by_reason(results, constraints));
    if let Some(nearest) = diagnosis.nearest_miss() {
        lines.push(format!(
            "Nearest miss: {}.",
            describe_miss(nearest, constraints)
        ));
    }
    match &unbound.nominated_node {
        Some(node) => lines.push(format!(
            "It is nominated for {node}, and waits for pods there to leave."
        )),
        None => lines.extend(possible_preemption(&cache, &class)),
    }
    Ok(lines)
}

/// For a pod that fits somewhere, so that the cause must lie with its scheduler.
fn explain_feasible(
    full_name: &str,
    results: &[NodeResult],
    constraints: &SchedulingConstraints,
    scheduler_message: &str,
) -> Vec<String> {
    let feasible = results.iter().filter(|result| result.reasons.is_empty());
    let names: Vec<_> = feasible.map(|result| &*result.node.name).collect();
    let scheduler = constraints.scheduler_name();
    vec![
        format!(
            "{full_name} is Pending, but fits on {} of {} nodes by the default rules: {}.",
            names.len(),
            results.len(),
            abbreviate(names),
        ),
        match scheduler_message {
            "" => format!("The scheduler {scheduler:?} hasn't bound it yet. Is it running?"),
            message => format!("The scheduler {scheduler:?} last said: {message}"),
        },
    ]
}

/// One line for each set of reasons, with the most common first.
fn nodes_by_reason(results: &[NodeResult], constraints: &SchedulingConstraints) -> Vec<String> {
    let mut groups = BTreeMap::<String, Vec<&str>>::new();
    for result in results {
        let reasons = describe_reasons(result, constraints);
        groups.entry(reasons).or_default().push(&result.node.name);
    }
    let mut groups = Vec::from_iter(groups);
    groups.sort_by_key(|(_, nodes)| Reverse(nodes.len()));
    groups
        .into_iter()
        .map(|(reasons, nodes)| format!("{:>6}  {reasons} ({})", nodes.len(), abbreviate(nodes)))
        .collect()
}

fn possible_preemption(cache: &SchedulerCache, class: &EquivalenceClass) -> Option<String> {
    let preemption = preempt(cache, class, Timestamp::now().as_second()).ok()?;
    if preemption.victims.is_empty() {
        return None;
    }
    let victims = preemption.victims.iter();
    let names: Vec<_> = victims
        .map(|pod| format!("{}/{}", pod.namespace(), pod.name))
        .collect();
    let names = abbreviate(names.iter().map(String::as_str).collect());
    Some(format!(
        "Preempting {names} would make room on {}.",
        preemption.node
    ))
}

fn describe_reasons(result: &NodeResult, constraints: &SchedulingConstraints) -> String {
    let describe = |reason| describe_reason(reason, result.node, constraints);
    Vec::from_iter(result.reasons.iter().map(describe)).join(", ")
}

/// Says more than the scheduler's own message where that is vague.
fn describe_reason(
    reason: &FilterReason,
    node: &Node,
    constraints: &SchedulingConstraints,
) -> String {
    match (reason, constraints.untolerated_taint(node)) {
        (FilterReason::UntoleratedTaint, Some(taint)) => {
            let value = taint.value.as_ref().map(|value| format!("={value}"));
            let value = value.unwrap_or_default();
            format!(
                "had the untolerated taint {}{value}:{}",
                taint.key, taint.effect
            )
        }
        (FilterReason::NodeUnschedulable, _) => "cordoned".into(),
        (FilterReason::NodeNotNamed, _) => "not named in the pod's node affinity".into(),
        _ => reason.phrase().into(),
    }
}

fn describe_miss(result: &NodeResult, constraints: &SchedulingConstraints) -> String {
    let node = &result.node.name;
    if let [FilterReason::Pinning { error, .. }] = &result.reasons[..] {
        return format!("on {node}, {error}");
    }
    let shortfalls: Option<Vec<_>> = result.reasons.iter().map(describe_shortfall).collect();
    match shortfalls {
        Some(shortfalls) => format!("{node} is short of {}", shortfalls.join(" and ")),
        None => format!("{node} ({})", describe_reasons(result, constraints)),
    }
}

/// How much is missing, if the reason is an insufficient resource.
fn describe_shortfall(reason: &FilterReason) -> Option<String> {
    let FilterReason::Insufficient {
        resource,
        shortfall,
        ..
    } = reason
    else {
        return None;
    };
    Some(match (resource.as_str(), *shortfall) {
        ("cpu", milli) => format!("{} CPU", Quantity::from_milli(milli)),
        ("pods", 1) => "room for 1 more pod".into(),
        ("pods", count) => format!("room for {count} more pods"),
        (_, amount) => format!("{} {resource}", Quantity::from_value(amount)),
    })
}

/// Shorter names sort first, so that `node2` comes before `node10`.
fn abbreviate(mut names: Vec<&str>) -> String {
    names.sort_by_key(|name| (name.len(), *name));
    match names.split_at_checked(MAX_NAMES) {
        Some((shown, rest)) if !rest.is_empty() => {
            format!("{} and {} more", shown.join(", "), rest.len())
        }
        _ => names.join(", "),
    }
}
