//! Why a pod has no node. The answer is worked out here, so it doesn't depend on which scheduler
//! runs.

use std::collections::BTreeMap;

use futures::StreamExt;
use jiff::Timestamp;
use plimsoll_api::{Client, Error, WatchEvent};
use plimsoll_model::Interned;
use plimsoll_model::Quantity;
use plimsoll_placement::{
    Cluster, Diagnosis, Node, Profile, Question, Reader, Reason, Sighting, Standing, preempt,
};
use serde_json::Value;

use super::{condition, list, reason, text};
use crate::feeds::{self, Update};

const NAMES_SHOWN: usize = 3;

pub(super) async fn explain(client: &Client, title: &str, pod: &Value) -> Vec<String> {
    let gates: Vec<_> = list(&pod["spec"]["schedulingGates"])
        .iter()
        .map(|gate| text(&gate["name"]))
        .collect();
    if !pod["metadata"]["deletionTimestamp"].is_null() {
        return vec![format!("{title} is being deleted, and never had a node.")];
    } else if pod["status"]["phase"] != "Pending" {
        return vec![format!(
            "{title} has ended without a node. {}",
            reason(&pod["status"])
        )];
    } else if !gates.is_empty() {
        return vec![format!(
            "{title} is Pending: it waits for its scheduling gates to go: {}.",
            gates.join(", ")
        )];
    }
    match work_out(client, title, pod).await {
        Ok(lines) => lines,
        Err(error) => {
            let said = Some(reason(condition(pod, "PodScheduled"))).filter(|said| !said.is_empty());
            let said = said.map_or("Its scheduler has said nothing yet.".into(), |said| {
                format!("Its scheduler says: {said}")
            });
            vec![
                format!("{title} is Pending."),
                said,
                format!("The nodes can't be checked from here: {error}"),
            ]
        }
    }
}

async fn work_out(client: &Client, title: &str, object: &Value) -> Result<Vec<String>, Error> {
    let mut reader = Reader::default();
    let Sighting {
        pod,
        standing: Standing::Unbound(unbound),
    } = reader.pod(&serde_json::to_vec(object)?)?
    else {
        return Err(Error::Malformed("the pod has a node".into()));
    };
    let cluster = snapshot(client, reader).await?;
    let question = Question::new(
        &cluster,
        &pod,
        &unbound.wishes,
        &Interned::new(Profile::default()),
    );
    let diagnosis = Diagnosis::new(&cluster, &question);
    let findings = match &diagnosis.findings {
        _ if !diagnosis.has_nodes() => {
            return Ok(vec![format!(
                "{title} is Pending: the cluster has no nodes."
            )]);
        }
        Ok(findings) => findings,
        Err(_) if !list(&object["spec"]["resourceClaims"]).is_empty() => {
            return Err(Error::Malformed(
                "Plimsoll doesn't know the rules for spec.resourceClaims".into(),
            ));
        }
        Err(refusal) => return Ok(vec![format!("{title} is Pending: {refusal}.")]),
    };
    let fitting: Vec<_> = findings
        .iter()
        .filter(|(_, reasons)| reasons.is_empty())
        .map(|(node, _)| &*node.name)
        .collect();
    if !fitting.is_empty() {
        let scheduler = unbound.wishes.scheduler();
        let last = match reason(condition(object, "PodScheduled")) {
            said if said.is_empty() => {
                format!("The scheduler {scheduler:?} hasn't bound it yet. Is it running?")
            }
            said => format!("The scheduler {scheduler:?} last said: {said}"),
        };
        let (count, all, names) = (fitting.len(), findings.len(), some_of(fitting));
        return Ok(vec![
            format!(
                "{title} is Pending, but fits on {count} of {all} nodes by the default rules: \
                 {names}."
            ),
            last,
        ]);
    }
    let mut groups = BTreeMap::<String, Vec<&str>>::new();
    for (node, reasons) in findings {
        let words: Vec<_> = reasons
            .iter()
            .map(|reason| describe(&diagnosis, node, reason))
            .collect();
        groups.entry(words.join(", ")).or_default().push(&node.name);
    }
    let mut groups = Vec::from_iter(groups);
    groups.sort_by_key(|(_, nodes)| std::cmp::Reverse(nodes.len()));
    let mut lines = vec![format!(
        "{title} is Pending: 0/{} nodes are available.",
        findings.len()
    )];
    lines.extend(
        groups
            .into_iter()
            .map(|(words, nodes)| format!("{:>6}  {words} ({})", nodes.len(), some_of(nodes))),
    );
    lines.extend(
        diagnosis
            .nearest_miss()
            .map(|(node, reasons)| format!("Nearest miss: {}.", miss(&diagnosis, node, reasons))),
    );
    match (
        &unbound.nominated,
        preempt(&cluster, &question, Timestamp::now().as_second()),
    ) {
        (Some(node), _) => lines.push(format!(
            "It is nominated for {node}, and waits for pods there to leave."
        )),
        (None, Ok(plan)) if !plan.victims.is_empty() => {
            let victims: Vec<_> = plan
                .victims
                .iter()
                .map(|pod| format!("{}/{}", pod.namespace(), pod.name))
                .collect();
            let victims = some_of(victims.iter().map(String::as_str).collect());
            lines.push(format!(
                "Preempting {victims} would make room on {}.",
                plan.node
            ));
        }
        _ => {}
    }
    Ok(lines)
}

async fn snapshot(client: &Client, reader: Reader) -> Result<Cluster, Error> {
    let lists = feeds::open(client, reader)
        .into_iter()
        .map(|mut feed| async move { feed.next().await.transpose() });
    let mut cluster = Cluster::default();
    for update in futures::future::try_join_all(lists)
        .await?
        .into_iter()
        .flatten()
    {
        match update {
            Update::Other(change) => change(&mut cluster),
            Update::Pods(WatchEvent::Listed(all), _) => {
                all.into_iter()
                    .for_each(|Sighting { pod, standing }| match standing {
                        Standing::Bound(node) => cluster.put_pod(pod, &node),
                        Standing::Unbound(unbound) => unbound
                            .nominated
                            .iter()
                            .for_each(|node| cluster.nominate(&pod, node)),
                    })
            }
            Update::Pods(..) => {}
        }
    }
    Ok(cluster)
}

fn describe<'a>(diagnosis: &Diagnosis<'a>, node: &'a Node, reason: &Reason) -> String {
    match diagnosis.taint(node).filter(|_| *reason == Reason::Taint) {
        Some(taint) => {
            let value = taint
                .value
                .as_ref()
                .map(|value| format!("={value}"))
                .unwrap_or_default();
            format!(
                "had the untolerated taint {}{value}:{}",
                taint.key, taint.effect
            )
        }
        None if *reason == Reason::Cordoned => "cordoned".into(),
        None if *reason == Reason::NotNamed => "not named in the pod's node affinity".into(),
        None => reason.to_string().trim_start_matches("node(s) ").into(),
    }
}

fn miss<'a>(diagnosis: &Diagnosis<'a>, node: &'a Node, reasons: &[Reason]) -> String {
    let shortage = |reason: &Reason| match reason {
        Reason::Short { resource, by, .. } => Some(match resource.as_str() {
            "cpu" => format!("{} CPU", Quantity::from_milli(*by)),
            "pods" => format!("room for {by} more pod{}", if *by == 1 { "" } else { "s" }),
            _ => format!("{} {resource}", Quantity::from_value(*by)),
        }),
        _ => None,
    };
    if let [Reason::Pinning { refusal, .. }] = reasons {
        return format!("on {}, {refusal}", node.name);
    }
    match reasons.iter().map(shortage).collect::<Option<Vec<_>>>() {
        Some(amounts) => format!("{} is short of {}", node.name, amounts.join(" and ")),
        None => {
            let words: Vec<_> = reasons
                .iter()
                .map(|reason| describe(diagnosis, node, reason))
                .collect();
            format!("{} ({})", node.name, words.join(", "))
        }
    }
}

fn some_of(mut names: Vec<&str>) -> String {
    names.sort_by_key(|name| (name.len(), *name));
    let rest = names.len().saturating_sub(NAMES_SHOWN);
    names.truncate(NAMES_SHOWN);
    names.join(", ")
        + &if rest > 0 {
            format!(" and {rest} more")
        } else {
            String::new()
        }
}
