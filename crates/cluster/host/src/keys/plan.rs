//! Which keys the API servers are to use, the stages of a change, and what a node does next. No
//! I/O.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::IpAddr;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::rotation::Stage;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    Secrets,
    ServiceAccounts,
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(match self {
            Self::Secrets => "the key that encrypts Secrets",
            Self::ServiceAccounts => "the key that signs service accounts' tokens",
        })
    }
}

/// The keys of one kind, by name.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Use {
    /// The one that encrypts or signs. With none, Secrets are written in the clear.
    pub active: Option<String>,
    /// Those that decrypt or verify, the active one among them.
    pub accepted: BTreeSet<String>,
}

impl Use {
    pub fn only(name: &str) -> Self {
        Self {
            active: Some(name.into()),
            accepted: [name.into()].into(),
        }
    }

    pub fn inactive(&self) -> impl Iterator<Item = &String> {
        self.accepted
            .iter()
            .filter(|&name| Some(name) != self.active.as_ref())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Uses {
    pub secrets: Use,
    pub service_accounts: Use,
}

impl Uses {
    pub fn names(&self) -> impl Iterator<Item = &String> {
        self.secrets
            .accepted
            .iter()
            .chain(&self.service_accounts.accepted)
    }

    fn of(&mut self, kind: Kind) -> &mut Use {
        match kind {
            Kind::Secrets => &mut self.secrets,
            Kind::ServiceAccounts => &mut self.service_accounts,
        }
    }

    /// Whether an API server that started with these keys can go on when `wanted` are asked for. It
    /// may know a former key for Secrets, since nothing is encrypted with that any more, but it
    /// must not accept tokens from one.
    pub fn will_do_for(&self, wanted: &Self) -> bool {
        self.service_accounts == wanted.service_accounts
            && self.secrets.active == wanted.secrets.active
            && self.secrets.accepted.is_superset(&wanted.secrets.accepted)
    }
}

/// This is a stored format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Plan {
    /// It grows with everything that nodes have to follow.
    pub step: u64,
    pub uses: Uses,
    pub change: Option<Change>,
    /// While former keys' tokens are accepted: the time since which no API server signs with them.
    pub former_signers_since: Option<Timestamp>,
    /// The last entry in etcd's log that may hold a Secret in a former form.
    pub stale_log_index: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Change {
    pub kind: Kind,
    pub stage: Stage,
    /// The new key, once a node has made it.
    pub key: Option<String>,
}

impl Plan {
    pub fn first(uses: Uses) -> Self {
        Self {
            step: 1,
            uses,
            change: None,
            former_signers_since: None,
            stale_log_index: 0,
        }
    }

    fn then(&self, edit: impl FnOnce(&mut Self)) -> Self {
        let mut next = Self {
            step: self.step + 1,
            ..self.clone()
        };
        edit(&mut next);
        next
    }

    pub fn is_at(&self, kind: Kind, stage: Stage) -> bool {
        self.change
            .as_ref()
            .is_some_and(|change| change.kind == kind && change.stage == stage)
    }

    /// The change whose key has yet to encrypt or sign anything, so that another key can still take
    /// its place.
    pub fn untried(&self) -> Option<&Change> {
        self.change
            .as_ref()
            .filter(|change| change.stage == Stage::Trust)
    }

    /// The keys without which a node can't serve.
    pub fn needed(&self) -> impl Iterator<Item = &String> {
        let untried = self.untried().and_then(|change| change.key.as_ref());
        self.uses.names().filter(move |&name| Some(name) != untried)
    }

    pub fn begin(&self, kind: Kind) -> Self {
        self.then(|next| {
            next.change = Some(Change {
                kind,
                stage: Stage::Trust,
                key: None,
            })
        })
    }

    /// Names the new key, in place of an untried one that was lost with its node.
    pub fn offer(&self, name: &str) -> Self {
        self.then(|next| {
            let Some(change) = next
                .change
                .as_mut()
                .filter(|change| change.stage == Stage::Trust)
            else {
                return;
            };
            let accepted = &mut next.uses.of(change.kind).accepted;
            if let Some(lost) = change.key.replace(name.into()) {
                accepted.remove(&lost);
            }
            accepted.insert(name.into());
        })
    }

    /// Stops accepting the former keys of this kind.
    pub fn retire(&self, kind: Kind) -> Self {
        self.then(|next| {
            let keys = next.uses.of(kind);
            keys.accepted = keys.active.iter().cloned().collect();
            next.change = Some(Change {
                kind,
                stage: Stage::Retire,
                key: keys.active.clone(),
            });
            if kind == Kind::ServiceAccounts {
                next.former_signers_since = None;
            }
        })
    }

    /// What follows a stage that every node has taken. After `sign`, the caller has rewritten the
    /// Secrets.
    pub fn advance(&self, now: Timestamp, log_index: u64) -> Self {
        let Some(change) = self.change.clone() else {
            return self.clone();
        };
        match (change.stage, change.kind) {
            (Stage::Trust, kind) => self.then(|next| {
                next.uses.of(kind).active.clone_from(&change.key);
                next.change = Some(Change {
                    stage: Stage::Sign,
                    ..change
                });
            }),
            (Stage::Sign, Kind::Secrets) => Self {
                stale_log_index: log_index,
                ..self.retire(Kind::Secrets)
            },
            // Tokens can't be rewritten, so their key retires later.
            (Stage::Sign, Kind::ServiceAccounts) => Self {
                change: None,
                former_signers_since: Some(now),
                ..self.clone()
            },
            (Stage::Retire, _) => Self {
                change: None,
                ..self.clone()
            },
        }
    }
}

/// What a control-plane node says of itself. Versions without encryption say nothing. This is a
/// stored format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    /// The last step of the plan that it has taken.
    pub step: u64,
    /// The user gives its API server an `--encryption-provider-config`, which overrides ours.
    pub has_own_encryption: bool,
}

/// Each etcd member's report, in the order of their turns.
pub type Reports = BTreeMap<IpAddr, Option<Report>>;

/// The member that the others wait for.
pub fn awaited(plan: Option<&Plan>, reports: &Reports) -> Option<IpAddr> {
    let is_done = |report: &Report| plan.is_none_or(|plan| report.step == plan.step);
    reports
        .iter()
        .find(|(_, report)| !report.as_ref().is_some_and(is_done))
        .map(|(&address, _)| address)
}

pub fn has_own_encryption(reports: &Reports) -> bool {
    reports
        .values()
        .flatten()
        .any(|report| report.has_own_encryption)
}

#[derive(Debug, PartialEq)]
pub enum Next {
    Wait,
    /// Every member runs a version that follows a plan, and there is none yet.
    MakePlan,
    TakeStep,
    Advance,
    BeginEncrypting,
    /// Nothing is under way, and former keys' tokens are still accepted.
    ConsiderRetiring,
}

/// What the node at `own` does now. The first member does whatever isn't a node's own step.
pub fn next(plan: Option<&Plan>, reports: &Reports, own: IpAddr) -> Next {
    let (awaited, is_first) = (awaited(plan, reports), reports.keys().next() == Some(&own));
    let Some(plan) = plan else {
        return if is_first && awaited.is_none() {
            Next::MakePlan
        } else {
            Next::Wait
        };
    };
    if awaited == Some(own) {
        Next::TakeStep
    } else if awaited.is_some() || !is_first {
        Next::Wait
    } else if plan.change.is_some() {
        Next::Advance
    } else if plan.uses.secrets.active.is_none() && !has_own_encryption(reports) {
        Next::BeginEncrypting
    } else if plan.former_signers_since.is_some() {
        Next::ConsiderRetiring
    } else {
        Next::Wait
    }
}

#[cfg(test)]
mod tests;
