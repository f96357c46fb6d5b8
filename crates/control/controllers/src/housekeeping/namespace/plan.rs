//! The next step in a namespace's deletion, given what is left in it.

use std::collections::BTreeMap;

use crate::cache::{Resource, Typed, Update};
use crate::error::{Error, Result};
use crate::views::namespace::Namespace;
use crate::views::{Condition, LiveMetadata, Time};

/// The entry in `spec.finalizers` that this controller removes.
const FINALIZER: &str = "kubernetes";
/// For this many seconds, an API server that hasn't seen the deletion yet may still admit objects.
const ADMISSION_LAG_SECONDS: i64 = 5;
/// A condition's message names no more problems than this.
const MAX_NAMED: usize = 100;

#[derive(Debug, PartialEq)]
pub enum Plan {
    Nothing,
    /// The pods are gone. Delete all else, and plan again.
    DeleteOtherKinds,
    /// The namespace is empty. This removes our finalizer, and so the namespace.
    Finalize(Update<Namespace>),
    Wait {
        status: Option<Update<Namespace>>,
        until: Time,
    },
}

/// What one round of deletions has left in the namespace.
#[derive(Default)]
pub struct Remaining {
    /// When the round began.
    began: Time,
    /// Whether the round has gone through all kinds, or only through pods.
    covers_all_kinds: bool,
    /// How many objects there are of each resource.
    objects: BTreeMap<String, usize>,
    /// How many objects have each finalizer.
    finalizers: BTreeMap<String, usize>,
    errors: Vec<String>,
    failing_groups: Vec<String>,
}

/// Whether the namespace is being deleted, and waits for this controller.
pub fn is_finalizing(namespace: &Typed<Namespace>) -> bool {
    let mut finalizers = namespace.spec.finalizers.iter();
    namespace.object.is_being_deleted() && finalizers.any(|name| name == FINALIZER)
}

/// Whether the kind is no longer served, or lacks a verb that discovery lists for it.
pub fn is_unsupported(error: &Error) -> bool {
    matches!(error.code(), Some(404 | 405))
}

pub fn plan(namespace: &Typed<Namespace>, remaining: &Remaining, now: Time) -> Plan {
    let Some(deleted) = namespace.object.deletion_timestamp else {
        return Plan::Nothing;
    };
    if !remaining.is_empty() {
        // The longer a deletion has been stuck, the less often it is tried.
        let delay = (now.seconds_since(deleted) / 4).clamp(2, 60);
        let status = namespace.edit(|namespace| {
            for condition in remaining.conditions() {
                namespace.status.conditions.set(condition, now);
            }
        });
        let until = now.plus_seconds(delay);
        return Plan::Wait { status, until };
    }
    let admission_ends = deleted.plus_seconds(ADMISSION_LAG_SECONDS);
    if remaining.began < admission_ends {
        return Plan::Wait {
            status: None,
            until: admission_ends,
        };
    }
    if !remaining.covers_all_kinds {
        return Plan::DeleteOtherKinds;
    }
    let finalized = namespace.edit(|it| it.spec.finalizers.retain(|name| name != FINALIZER));
    finalized.map_or(Plan::Nothing, Plan::Finalize)
}

impl Remaining {
    pub fn since(began: Time) -> Self {
        Self {
            began,
            ..Self::default()
        }
    }

    /// Adds the objects of one kind that are left, or the failure to delete them.
    pub fn add(&mut self, resource: &Resource, left: Result<Vec<LiveMetadata>>) {
        let name = format!("{}.{}", resource.plural, resource.group());
        match left {
            Ok(left) if left.is_empty() => {}
            Ok(left) => {
                self.objects.insert(name, left.len());
                for finalizer in left.into_iter().flat_map(|object| object.finalizers) {
                    let count = self.finalizers.entry(finalizer).or_default();
                    *count = count.saturating_add(1);
                }
            }
            Err(error) if is_unsupported(&error) => {}
            Err(error) => self.errors.push(format!("{name}: {error}")),
        }
    }

    /// Records that every kind has been added, but for those of the groups that don't answer.
    pub fn finish_discovered_kinds(&mut self, failing_groups: &[String]) {
        self.covers_all_kinds = true;
        self.failing_groups = failing_groups.to_vec();
    }

    fn is_empty(&self) -> bool {
        self.objects.is_empty() && self.errors.is_empty() && self.failing_groups.is_empty()
    }

    fn conditions(&self) -> [Condition; 5] {
        let counted = |counts: &BTreeMap<String, usize>, verb: &str| -> Vec<_> {
            let line = |(name, count)| format!("{name} {verb} {count} resource instances");
            counts.iter().map(line).collect()
        };
        [
            DISCOVERY_FAILURE.with(&self.failing_groups),
            // Discovery counts a version that it can't parse among the groups that fail.
            Condition::new(PARSING_FAILURE, false, "ParsedGroupVersions", ""),
            CONTENT_FAILURE.with(&self.errors),
            CONTENT_REMAINING.with(&counted(&self.objects, "has")),
            FINALIZERS_REMAINING.with(&counted(&self.finalizers, "in")),
        ]
    }
}

/// The words of a condition that is `True` while there are problems.
struct ProblemCondition {
    r#type: &'static str,
    reason: &'static str,
    reason_if_none: &'static str,
    message: &'static str,
}

const PARSING_FAILURE: &str = "NamespaceDeletionGroupVersionParsingFailure";
const DISCOVERY_FAILURE: ProblemCondition = ProblemCondition {
    r#type: "NamespaceDeletionDiscoveryFailure",
    reason: "DiscoveryFailed",
    reason_if_none: "ResourcesDiscovered",
    message: "These groups don't answer",
};
const CONTENT_FAILURE: ProblemCondition = ProblemCondition {
    r#type: "NamespaceDeletionContentFailure",
    reason: "ContentDeletionFailed",
    reason_if_none: "ContentDeleted",
    message: "Some content can't be deleted",
};
const CONTENT_REMAINING: ProblemCondition = ProblemCondition {
    r#type: "NamespaceContentRemaining",
    reason: "SomeResourcesRemain",
    reason_if_none: "ContentRemoved",
    message: "Some resources are remaining",
};
const FINALIZERS_REMAINING: ProblemCondition = ProblemCondition {
    r#type: "NamespaceFinalizersRemaining",
    reason: "SomeFinalizersRemain",
    reason_if_none: "ContentHasNoFinalizers",
    message: "Some finalizers are remaining",
};

impl ProblemCondition {
    fn with(&self, problems: &[String]) -> Condition {
        if problems.is_empty() {
            return Condition::new(self.r#type, false, self.reason_if_none, "");
        }
        let named = problems[..problems.len().min(MAX_NAMED)].join(", ");
        Condition::new(
            self.r#type,
            true,
            self.reason,
            format!("{}: {named}", self.message),
        )
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::cache::resource::{NAMESPACES, PODS};
    use crate::testing::{self, NOW};

    fn deleted_for(seconds: i64) -> Typed<Namespace> {
        let metadata = json!({"deletionTimestamp": NOW.plus_seconds(-seconds)});
        let spec = json!({"finalizers": ["example.com/other", FINALIZER]});
        testing::typed(NAMESPACES, &json!({"metadata": metadata, "spec": spec}))
    }

    fn refusal(code: u16) -> Result<Vec<LiveMetadata>> {
        Err(plimsoll_api::Error::status(code, "", "no").into())
    }

    #[test]
    fn a_namespace_goes_only_once_nothing_can_be_in_it() {
        let held = LiveMetadata {
            finalizers: vec!["f".into()],
            ..LiveMetadata::default()
        };
        // Each case: seconds since the deletion, the pods left, the failing groups if all kinds
        // were tried, and what is to happen.
        let cases = [
            (4, Ok(vec![]), None, "wait 1 s"),
            (5, Ok(vec![]), None, "delete other kinds"),
            (5, refusal(404), None, "delete other kinds"),
            (
                5,
                Ok(vec![]),
                Some(vec![]),
                r#"finalize to ["example.com/other"]"#,
            ),
            (
                40,
                refusal(500),
                None,
                "wait 10 s: Some content can't be deleted: pods.: no",
            ),
            (
                9999,
                Ok(vec![]),
                Some(vec!["a/v1".to_owned()]),
                "wait 60 s: These groups don't answer: a/v1",
            ),
            (
                0,
                Ok(vec![held]),
                None,
                "wait 2 s: Some resources are remaining: pods. has 1 resource instances: Some \
                 finalizers are remaining: f in 1 resource instances",
            ),
        ];
        for (seconds, pods, failing_groups, expected) in cases {
            let mut remaining = Remaining::since(NOW);
            remaining.add(PODS, pods);
            if let Some(groups) = failing_groups {
                remaining.finish_discovered_kinds(&groups);
            }
            let planned = match plan(&deleted_for(seconds), &remaining, NOW) {
                Plan::Nothing => "nothing".into(),
                Plan::DeleteOtherKinds => "delete other kinds".into(),
                Plan::Finalize(it) => format!("finalize to {:?}", it.wanted.spec.finalizers),
                Plan::Wait { status, until } => {
                    let conditions = status
                        .iter()
                        .flat_map(|it| it.wanted.status.conditions.iter());
                    let problems = conditions.filter(|it| !it.message.is_empty());
                    let wait = format!("wait {} s", until.seconds_since(NOW));
                    problems.fold(wait, |text, problem| format!("{text}: {}", problem.message))
                }
            };
            assert_eq!(planned, expected);
        }
    }

    #[test]
    fn a_list_from_before_admission_ended_proves_nothing() {
        let remaining = Remaining::since(NOW.plus_seconds(-10));
        assert!(matches!(
            plan(&deleted_for(12), &remaining, NOW),
            Plan::Wait { .. }
        ));
    }
}
