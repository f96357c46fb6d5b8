//! A PerformanceProfile's RuntimeClass and status.

use std::collections::{BTreeMap, BTreeSet};

use plimsoll_profile::{ProfileReport, RUNTIME_HANDLER};

use crate::cache::{Object, Typed, Update};
use crate::views::performance_profile::{PendingReboot, PerformanceProfile};
use crate::views::runtime_class::{RuntimeClass, Scheduling};
use crate::views::{Condition, ObjectMeta, Time};

/// A message names this many nodes or problems, and counts or drops the rest.
const MAX_NAMED: usize = 10;

pub fn class_name(profile: &Object) -> String {
    format!("performance-{}", profile.name())
}

pub enum ClassPlan {
    Create(RuntimeClass),
    Update(Update<RuntimeClass>),
    /// A class that isn't the profile's has the name.
    Taken,
}

pub fn plan_class(
    profile: &Typed<PerformanceProfile>,
    existing: Option<Typed<RuntimeClass>>,
) -> Option<ClassPlan> {
    let scheduling = Scheduling {
        node_selector: profile.spec.node_selector.clone(),
    };
    match existing {
        Some(class) if !class.object.is_controlled_by(&profile.object) => Some(ClassPlan::Taken),
        Some(class) => class
            .edit(|class| class.scheduling = scheduling)
            .map(ClassPlan::Update),
        None => Some(ClassPlan::Create(RuntimeClass {
            metadata: ObjectMeta {
                owner_references: vec![profile.object.controller_reference()],
                ..ObjectMeta::named(class_name(&profile.object))
            },
            handler: RUNTIME_HANDLER.into(),
            scheduling,
        })),
    }
}

/// A node that a profile selects.
pub struct SelectedNode {
    pub name: String,
    /// The profile that counts for the node. Of several that select it, that is the oldest.
    pub profile_name: String,
    pub report: ProfileReport,
}

/// What is wrong with a profile, and what its nodes say. Nodes are grouped by what they say.
#[derive(Default)]
pub struct Summary {
    invalid_fields: Vec<String>,
    /// Why the profile can't have its RuntimeClass.
    pub class_problem: Option<String>,
    selected: usize,
    in_force: usize,
    /// The nodes that haven't reported on this version of the profile.
    silent: Vec<String>,
    by_error: BTreeMap<String, Vec<String>>,
    by_pending_arguments: BTreeMap<Vec<String>, Vec<String>>,
    by_note: BTreeMap<String, Vec<String>>,
    ignored_fields: BTreeSet<String>,
}

impl Summary {
    /// `fingerprint` stands for the profile's present version in the nodes' reports.
    pub fn new(profile: &Object, fingerprint: &str, nodes: Vec<SelectedNode>) -> Self {
        let mut summary = Self {
            selected: nodes.len(),
            ..Self::default()
        };
        match profile.parse::<plimsoll_profile::PerformanceProfile>() {
            Ok(parsed) => {
                summary
                    .invalid_fields
                    .extend(parsed.validate().iter().map(ToString::to_string));
                summary.ignored_fields.extend(parsed.ignored_fields());
            }
            Err(crate::error::Error::Unreadable { why, .. }) => summary.invalid_fields.push(why),
            Err(error) => summary.invalid_fields.push(error.to_string()),
        }
        for SelectedNode {
            name,
            profile_name,
            report,
        } in nodes
        {
            if profile_name != profile.name() {
                let error = format!("the older profile {profile_name} selects it too");
                summary.by_error.entry(error).or_default().push(name);
            } else if report.name != profile_name || report.fingerprint != fingerprint {
                summary.silent.push(name);
            } else if let Some(error) = report.error {
                summary.by_error.entry(error).or_default().push(name);
            } else {
                summary.add_in_force(name, report);
            }
        }
        summary
    }

    fn add_in_force(&mut self, node: String, report: ProfileReport) {
        self.in_force = self.in_force.saturating_add(1);
        for field in report.ignored {
            self.ignored_fields
                .insert(format!("kubeletconfig.experimental: {field}"));
        }
        for note in report.notes {
            self.by_note.entry(note).or_default().push(node.clone());
        }
        if !report.pending_arguments.is_empty() {
            self.by_pending_arguments
                .entry(report.pending_arguments)
                .or_default()
                .push(node);
        }
    }

    pub fn is_valid(&self) -> bool {
        self.invalid_fields.is_empty()
    }

    fn problems(&self) -> Vec<String> {
        let own = self
            .invalid_fields
            .iter()
            .chain(&self.class_problem)
            .cloned();
        own.chain(by_nodes(&self.by_error))
            .take(MAX_NAMED)
            .collect()
    }

    fn conditions(&self) -> [Condition; 4] {
        let problems = self.problems();
        let is_available = problems.is_empty() && self.silent.is_empty();
        let count = format!("In force on {} of {} nodes", self.in_force, self.selected);
        let to_reboot: Vec<_> = self
            .by_pending_arguments
            .values()
            .flatten()
            .cloned()
            .collect();
        let progressing = if problems.is_empty() && !self.silent.is_empty() {
            let message = format!("No report yet from {}", name_nodes(&self.silent));
            Condition::new("Progressing", true, "DeploymentStarting", message)
        } else if problems.is_empty() && !to_reboot.is_empty() {
            let message = format!(
                "Kernel arguments await a reboot of {}",
                name_nodes(&to_reboot)
            );
            Condition::new("Progressing", true, "AwaitingReboot", message)
        } else {
            Condition::new("Progressing", false, "", "")
        };
        let degraded_reason = match (problems.is_empty(), self.is_valid()) {
            (true, _) => "",
            (false, true) => "NotApplied",
            (false, false) => "Invalid",
        };
        [
            Condition::new("Available", is_available, "", count),
            Condition::new("Upgradeable", is_available, "", ""),
            progressing,
            Condition::new(
                "Degraded",
                !problems.is_empty(),
                degraded_reason,
                problems.join("; "),
            ),
        ]
    }
}

/// `class` is the RuntimeClass that has the name of the profile's.
pub fn plan_status(
    profile: &Typed<PerformanceProfile>,
    summary: &Summary,
    class: Option<&Object>,
    now: Time,
) -> Option<Update<PerformanceProfile>> {
    let own_class = class.filter(|class| class.is_controlled_by(&profile.object));
    let pending = summary
        .by_pending_arguments
        .iter()
        .map(|(arguments, nodes)| PendingReboot {
            nodes: nodes.clone(),
            kernel_arguments: arguments.clone(),
        });
    profile.edit(|PerformanceProfile { status, .. }| {
        status.observed_generation = profile.object.generation;
        status.runtime_class = own_class.map(|class| class.name().into());
        status.ignored_fields = Some(summary.ignored_fields.iter().cloned().collect());
        status.pending_reboot = Some(pending.collect());
        status.notes = Some(by_nodes(&summary.by_note).take(MAX_NAMED).collect());
        for condition in summary.conditions() {
            status.conditions.set(condition, now);
        }
    })
}

/// Each text after the nodes that it is about.
fn by_nodes(texts: &BTreeMap<String, Vec<String>>) -> impl Iterator<Item = String> {
    texts
        .iter()
        .map(|(text, nodes)| format!("{}: {text}", name_nodes(nodes)))
}

fn name_nodes(nodes: &[String]) -> String {
    match (nodes, nodes.split_at_checked(MAX_NAMED)) {
        ([one], _) => format!("node {one}"),
        (_, Some((named, rest))) if !rest.is_empty() => {
            format!("nodes {} and {} more", named.join(", "), rest.len())
        }
        _ => format!("nodes {}", nodes.join(", ")),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::cache::resource::{PERFORMANCE_PROFILES, RUNTIME_CLASSES};
    use crate::testing::{self, NOW, with};
    use crate::views::ConditionStatus;

    fn profile(isolated: &str) -> Typed<PerformanceProfile> {
        let spec =
            json!({"cpu": {"reserved": "0", "isolated": isolated}, "nodeSelector": {"a": "b"}});
        let profile = json!({
            "apiVersion": "performance.openshift.io/v2",
            "kind": "PerformanceProfile",
            "metadata": {"name": "p", "uid": "u"},
            "spec": spec,
        });
        testing::typed(PERFORMANCE_PROFILES, &profile)
    }

    #[test]
    fn the_conditions_say_what_keeps_a_profile_from_being_in_force() {
        // Each case: the isolated CPUs, the profile that counts for the node, the node's report,
        // and the conditions that are true, by their reasons or else their types.
        for (isolated, profile_name, report, expected) in [
            ("1", "p", json!({}), "Available Upgradeable"),
            (
                "1",
                "p",
                json!({"fingerprint": "old"}),
                "DeploymentStarting",
            ),
            (
                "1",
                "p",
                json!({"pendingArguments": ["a"]}),
                "Available Upgradeable AwaitingReboot",
            ),
            ("1", "p", json!({"error": "no such CPU"}), "NotApplied"),
            ("1", "older", json!({}), "NotApplied"),
            ("0", "p", json!({}), "Invalid"),
        ] {
            let profile = profile(isolated);
            let node = SelectedNode {
                name: "n".into(),
                profile_name: profile_name.into(),
                report: testing::view(&with(json!({"name": "p", "fingerprint": "f"}), report)),
            };
            let summary = Summary::new(&profile.object, "f", vec![node]);
            let update = plan_status(&profile, &summary, None, NOW).unwrap();
            let conditions = update.wanted.status.conditions.iter();
            let holding: Vec<_> = conditions
                .filter(|it| it.status == ConditionStatus::True)
                .map(|it| {
                    if it.reason.is_empty() {
                        &*it.r#type
                    } else {
                        &it.reason
                    }
                })
                .collect();
            assert_eq!(holding.join(" "), expected);
            let stored = testing::typed(PERFORMANCE_PROFILES, &testing::written(&update));
            assert_eq!(
                plan_status(&stored, &summary, None, NOW.plus_seconds(1)),
                None
            );
        }
    }

    #[test]
    fn a_status_that_someone_has_garbled_is_replaced() {
        let garbled = json!({"notes": "x", "conditions": [{"type": "Available", "reason": null}]});
        let profile = json!({"metadata": {}, "status": garbled});
        let profile = testing::typed(PERFORMANCE_PROFILES, &profile);
        let update = plan_status(&profile, &Summary::default(), None, NOW).unwrap();
        let stored = testing::typed(PERFORMANCE_PROFILES, &testing::written(&update));
        assert_eq!(plan_status(&stored, &Summary::default(), None, NOW), None);
    }

    #[test]
    fn only_the_profiles_own_class_is_changed() {
        let class = |owner, value| {
            let metadata = json!({"ownerReferences": [{"uid": owner, "controller": true}]});
            let class = json!({"metadata": metadata, "scheduling": {"nodeSelector": {"a": value}}});
            Some(testing::typed(RUNTIME_CLASSES, &class))
        };
        let plan = |existing| plan_class(&profile("1"), existing);
        assert!(matches!(plan(None), Some(ClassPlan::Create(_))));
        assert!(plan(class("u", "b")).is_none());
        assert!(matches!(
            plan(class("u", "old")),
            Some(ClassPlan::Update(_))
        ));
        assert!(matches!(
            plan(class("other", "old")),
            Some(ClassPlan::Taken)
        ));
    }
}
