//! A PerformanceProfile's status, from what its nodes report, and its RuntimeClass.

use std::collections::{BTreeMap, BTreeSet};

use plimsoll_profile::{
    PerformanceProfile, ProfileReport, RUNTIME_HANDLER, fingerprint, matches_node, profile_for_node,
};

use crate::engine::*;

/// A message names this many nodes, and counts the rest.
const NAMED: usize = 10;

pub fn start(cx: &Rc<Context>) {
    cx.on(PROFILES, |cx, _| cx.wake_all(cx.store.all(PROFILES)));
    cx.follow_owned(RUNTIME_CLASSES, PROFILES);
    cx.on(NODES, |cx, change| {
        let profiles = cx.store.all(PROFILES);
        if !profiles.is_empty() && change.alters(|node| (node.labels.clone(), report(node))) {
            cx.wake_all(profiles);
        }
    });
    cx.reconcile(PROFILES, reconcile);
}

fn report(node: &Object) -> ProfileReport {
    let text = node.json()["metadata"]["annotations"][ProfileReport::ANNOTATION].take();
    serde_json::from_slice(text.text().as_bytes()).unwrap_or_default()
}

/// What the nodes say. Each list of nodes is by what they have in common.
#[derive(Default)]
struct Summary {
    selected: usize,
    silent: Vec<String>,
    errors: BTreeMap<String, Vec<String>>,
    pending: BTreeMap<Vec<String>, Vec<String>>,
    notes: BTreeMap<String, Vec<String>>,
    ignored: BTreeSet<String>,
}

fn summarise(cx: &Context, object: &Object, whole: &Value) -> Summary {
    let (all, own) = (
        Vec::from_iter(cx.store.all(PROFILES).iter().map(|profile| profile.json())),
        fingerprint(whole),
    );
    let (mut nodes, mut summary) = (cx.store.all(NODES), Summary::default());
    nodes.sort_by(|one, other| one.name().cmp(other.name()));
    for node in nodes
        .iter()
        .filter(|node| matches_node(whole, &node.labels))
    {
        let (name, report) = (node.name().to_owned(), report(node));
        let chosen = profile_for_node(&all, &node.labels)
            .map_or("", |chosen| chosen["metadata"]["name"].text());
        summary.selected += 1;
        if chosen != object.name() {
            summary
                .errors
                .entry(format!("the older profile {chosen} selects it too"))
                .or_default()
                .push(name);
        } else if (&*report.name, &report.fingerprint) != (chosen, &own) {
            summary.silent.push(name);
        } else if let Some(error) = report.error {
            summary.errors.entry(error).or_default().push(name);
        } else {
            summary.ignored.extend(
                report
                    .ignored
                    .iter()
                    .map(|field| format!("kubeletconfig.experimental: {field}")),
            );
            report
                .notes
                .into_iter()
                .for_each(|note| summary.notes.entry(note).or_default().push(name.clone()));
            if !report.pending_arguments.is_empty() {
                summary
                    .pending
                    .entry(report.pending_arguments)
                    .or_default()
                    .push(name);
            }
        }
    }
    summary
}

async fn reconcile(cx: &Context, object: &Rc<Object>) -> Outcome {
    let (whole, class) = (object.json(), format!("performance-{}", object.name()));
    let (mut summary, mut faults) = (summarise(cx, object, &whole), Vec::new());
    match object.parse::<PerformanceProfile>() {
        Ok(profile) => {
            faults.extend(profile.validate().iter().map(ToString::to_string));
            summary.ignored.extend(profile.ignored_fields());
        }
        Err(error) => faults.push(error.to_string()),
    }
    let is_sound = faults.is_empty();
    if is_sound && object.deleted.is_none() {
        faults.extend(keep_class(cx, object, &class, &whole["spec"]["nodeSelector"]).await?);
    }
    faults.extend(
        summary
            .errors
            .iter()
            .map(|(error, nodes)| format!("{}: {error}", named(nodes))),
    );
    faults.truncate(NAMED);

    let waiting = Vec::from_iter(summary.pending.values().flatten().cloned());
    let (is_available, progress) = (
        faults.is_empty() && summary.silent.is_empty(),
        match () {
            _ if !faults.is_empty() => None,
            _ if !summary.silent.is_empty() => Some((
                "DeploymentStarting",
                format!("No report yet from {}", named(&summary.silent)),
            )),
            _ if !waiting.is_empty() => Some((
                "AwaitingReboot",
                format!("Kernel arguments await a reboot of {}", named(&waiting)),
            )),
            _ => None,
        },
    );
    let in_force = summary.selected
        - summary.silent.len()
        - summary.errors.values().map(Vec::len).sum::<usize>();
    let count = format!("In force on {in_force} of {} nodes", summary.selected);
    let fault = (!faults.is_empty()).then(|| {
        (
            if is_sound { "NotApplied" } else { "Invalid" },
            faults.join("; "),
        )
    });
    let mut status = json!({
        "conditions": whole["status"]["conditions"],
        "observedGeneration": object.generation,
        "runtimeClass": cx.store.named(RUNTIME_CLASSES, &class).filter(|it| it.is_controlled_by(object)).map(|_| &class),
        "ignoredFields": summary.ignored,
        "pendingReboot": Vec::from_iter(summary.pending.iter().map(|(all, nodes)| json!({"nodes": nodes, "kernelArguments": all}))),
        "notes": Vec::from_iter(summary.notes.iter().take(NAMED).map(|(note, nodes)| format!("{}: {note}", named(nodes)))),
    });
    let state = |holds| if holds { "True" } else { "False" };
    set_condition(&mut status, "Available", state(is_available), "", &count);
    set_condition(&mut status, "Upgradeable", state(is_available), "", "");
    for (kind, cause) in [("Progressing", progress), ("Degraded", fault)] {
        let (reason, message) = cause.clone().unwrap_or_default();
        set_condition(&mut status, kind, state(cause.is_some()), reason, &message);
    }
    cx.put_status(object, whole, status).await
}

/// Says why the class can't be had, if it can't.
async fn keep_class(
    cx: &Context,
    profile: &Object,
    name: &str,
    selector: &Value,
) -> Result<Option<String>, Error> {
    let Some(class) = cx.store.named(RUNTIME_CLASSES, name) else {
        let metadata = json!({"name": name, "ownerReferences": [profile.as_owner()]});
        let class = json!({"metadata": metadata, "handler": RUNTIME_HANDLER, "scheduling": {"nodeSelector": selector}});
        return match cx.create(RUNTIME_CLASSES, "", &class).await {
            Err(error) if error.code() == Some(422) => Ok(Some(format!(
                "the RuntimeClass {name} was refused: {error}"
            ))),
            created => created.map(|_| None),
        };
    };
    if !class.is_controlled_by(profile) {
        // It may be that of a deleted namesake, which is about to go.
        cx.wake_in(&profile.key, std::time::Duration::from_secs(10));
        return Ok(Some(format!("the RuntimeClass {name} belongs to another")));
    }
    let mut edited = class.json();
    if edited["scheduling"]["nodeSelector"] != *selector {
        edited["scheduling"]["nodeSelector"] = selector.clone();
        cx.put(&class, "", &edited).await?;
    }
    Ok(None)
}

fn named(nodes: &[String]) -> String {
    match nodes {
        [one] => format!("node {one}"),
        _ if nodes.len() > NAMED => format!(
            "nodes {} and {} more",
            nodes[..NAMED].join(", "),
            nodes.len() - NAMED
        ),
        _ => format!("nodes {}", nodes.join(", ")),
    }
}
