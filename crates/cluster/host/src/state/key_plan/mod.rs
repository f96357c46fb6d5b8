//! The key plan: which keys the API servers must use, how a change moves through its stages, and
//! what each node does next. It does no I/O.

use std::collections::BTreeMap;
use std::net::IpAddr;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::RotationStage;
use crate::pki::key_sets::{KeyKind, KeySets};

/// Which keys to use, and any change that is under way. This is a stored format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct KeyPlan {
    /// It goes up with every edit that the nodes have to apply.
    pub step: u64,
    #[serde(rename = "uses")]
    pub key_sets: KeySets,
    pub change: Option<KeyChange>,
    /// Since when no API server signs with a former key. It is set while such keys' tokens are
    /// still accepted.
    pub former_signers_since: Option<Timestamp>,
    /// The last entry in etcd's log that may hold a Secret unencrypted or under a former key.
    pub stale_log_index: u64,
}

/// The replacement of one key.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KeyChange {
    pub kind: KeyKind,
    pub stage: RotationStage,
    /// The name of the new key, once a node has generated it.
    pub key: Option<String>,
}

impl KeyPlan {
    pub fn first(key_sets: KeySets) -> Self {
        Self {
            step: 1,
            key_sets,
            change: None,
            former_signers_since: None,
            stale_log_index: 0,
        }
    }

    /// A copy with `edit` applied, as a new step that every node has to take.
    fn next_step(&self, edit: impl FnOnce(&mut Self)) -> Self {
        let mut next = Self {
            step: self.step + 1,
            ..self.clone()
        };
        edit(&mut next);
        next
    }

    pub fn is_at(&self, kind: KeyKind, stage: RotationStage) -> bool {
        self.change
            .as_ref()
            .is_some_and(|change| change.kind == kind && change.stage == stage)
    }

    /// The change whose key hasn't encrypted or signed anything yet, so that another key can still
    /// take its place.
    pub fn pending_change(&self) -> Option<&KeyChange> {
        self.change
            .as_ref()
            .filter(|change| change.stage == RotationStage::Trust)
    }

    /// The keys without which a node's API server must not start.
    pub fn needed(&self) -> impl Iterator<Item = &String> {
        let pending = self.pending_change().and_then(|change| change.key.as_ref());
        self.key_sets
            .names()
            .filter(move |&name| Some(name) != pending)
    }

    /// Begins to replace a key.
    pub fn begin(&self, kind: KeyKind) -> Self {
        self.next_step(|next| {
            next.change = Some(KeyChange {
                kind,
                stage: RotationStage::Trust,
                key: None,
            })
        })
    }

    /// Names the new key. It takes the place of any pending key that was lost with its node.
    pub fn with_new_key(&self, name: &str) -> Self {
        self.next_step(|next| {
            let Some(change) = next
                .change
                .as_mut()
                .filter(|change| change.stage == RotationStage::Trust)
            else {
                return;
            };
            let accepted = &mut next.key_sets.get_mut(change.kind).accepted;
            if let Some(lost) = change.key.replace(name.into()) {
                accepted.remove(&lost);
            }
            accepted.insert(name.into());
        })
    }

    /// Stops accepting the former keys of this kind.
    pub fn retire(&self, kind: KeyKind) -> Self {
        self.next_step(|next| {
            let keys = next.key_sets.get_mut(kind);
            keys.accepted = keys.active.iter().cloned().collect();
            next.change = Some(KeyChange {
                kind,
                stage: RotationStage::Retire,
                key: keys.active.clone(),
            });
            if kind == KeyKind::ServiceAccounts {
                next.former_signers_since = None;
            }
        })
    }

    /// The plan after a stage that every node has finished. Before it advances from `sign`, the
    /// caller must have rewritten the Secrets.
    pub fn advance(&self, now: Timestamp, log_index: u64) -> Self {
        let Some(change) = self.change.clone() else {
            return self.clone();
        };
        match (change.stage, change.kind) {
            (RotationStage::Trust, kind) => self.next_step(|next| {
                next.key_sets.get_mut(kind).active.clone_from(&change.key);
                next.change = Some(KeyChange {
                    stage: RotationStage::Sign,
                    ..change
                });
            }),
            (RotationStage::Sign, KeyKind::Secrets) => Self {
                stale_log_index: log_index,
                ..self.retire(KeyKind::Secrets)
            },
            // Tokens can't be rewritten, so their former key is retired later.
            (RotationStage::Sign, KeyKind::ServiceAccounts) => Self {
                change: None,
                former_signers_since: Some(now),
                ..self.clone()
            },
            (RotationStage::Retire, _) => Self {
                change: None,
                ..self.clone()
            },
        }
    }
}

/// A control-plane node's progress. Versions without encryption write no report. This is a stored
/// format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeReport {
    /// The last step of the plan that the node has taken.
    pub step: u64,
    /// The user gives its API server an `--encryption-provider-config`, which overrides ours.
    pub has_own_encryption: bool,
}

/// Each etcd member's report. The members take each step one at a time, in this order.
pub type NodeReports = BTreeMap<IpAddr, Option<NodeReport>>;

/// The address of the first member that has yet to report the plan's current step.
pub fn awaited(plan: Option<&KeyPlan>, reports: &NodeReports) -> Option<IpAddr> {
    let is_done = |report: &NodeReport| plan.is_none_or(|plan| report.step == plan.step);
    reports
        .iter()
        .find(|(_, report)| !report.as_ref().is_some_and(is_done))
        .map(|(&address, _)| address)
}

/// Whether any API server runs with the user's own encryption.
pub fn has_own_encryption(reports: &NodeReports) -> bool {
    reports
        .values()
        .flatten()
        .any(|report| report.has_own_encryption)
}

/// What a control-plane node does next about the keys.
#[derive(Debug, PartialEq)]
pub enum KeyAction {
    Wait,
    /// Every member runs a version that follows a plan, and there is no plan yet.
    MakePlan,
    /// The others are waiting for this node to apply the plan.
    TakeStep,
    /// Every member has finished the stage.
    Advance,
    /// Secrets are still stored unencrypted.
    BeginEncrypting,
    /// No change is under way, and former keys' tokens are still accepted.
    ConsiderRetiring,
}

/// Decides for the node at `own`. Each node takes its own steps, and the first member does
/// everything else.
pub fn next_action(plan: Option<&KeyPlan>, reports: &NodeReports, own: IpAddr) -> KeyAction {
    let awaited = awaited(plan, reports);
    let is_first = reports.keys().next() == Some(&own);
    let Some(plan) = plan else {
        return if is_first && awaited.is_none() {
            KeyAction::MakePlan
        } else {
            KeyAction::Wait
        };
    };
    if awaited == Some(own) {
        KeyAction::TakeStep
    } else if awaited.is_some() || !is_first {
        KeyAction::Wait
    } else if plan.change.is_some() {
        KeyAction::Advance
    } else if plan.key_sets.secrets.active.is_none() && !has_own_encryption(reports) {
        KeyAction::BeginEncrypting
    } else if plan.former_signers_since.is_some() {
        KeyAction::ConsiderRetiring
    } else {
        KeyAction::Wait
    }
}

#[cfg(test)]
mod tests;
