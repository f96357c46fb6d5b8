//! What `plimsoll status` says about the keys.

use std::net::IpAddr;

use jiff::Timestamp;
use serde::Serialize;

use crate::pki::key_sets::KeyKind;
use crate::state::key_state::KeyState;
use crate::state::{RotationStage, key_plan};

/// The `keys` object of `plimsoll status -o json`.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct KeySummary {
    /// The name of the key that encrypts Secrets.
    secrets_key: Option<String>,
    has_own_encryption: bool,
    changing: Option<KeyKind>,
    stage: Option<RotationStage>,
    waits_for: Option<IpAddr>,
    former_signers_since: Option<Timestamp>,
}

impl KeySummary {
    pub fn new(state: &KeyState) -> Self {
        let plan = state.plan.as_ref();
        let change = plan.and_then(|plan| plan.change.as_ref());
        Self {
            secrets_key: plan.and_then(|plan| plan.key_sets.secrets.active.clone()),
            has_own_encryption: key_plan::has_own_encryption(&state.reports),
            changing: change.map(|change| change.kind),
            stage: change.map(|change| change.stage),
            waits_for: key_plan::awaited(plan, &state.reports),
            former_signers_since: plan.and_then(|plan| plan.former_signers_since),
        }
    }

    /// The same in sentences.
    pub fn lines(&self) -> Vec<String> {
        let mut lines = vec![match (&self.secrets_key, self.has_own_encryption) {
            (_, true) => "Secrets are stored as your --encryption-provider-config says.".into(),
            _ if self.changing == Some(KeyKind::Secrets) => {
                "Secrets are being encrypted with a new key.".into()
            }
            (Some(name), _) => format!("Secrets are encrypted at rest, with the key {name}."),
            (None, _) => "Secrets will be encrypted at rest once every control-plane node runs \
                          this version."
                .into(),
        }];
        if let Some((kind, stage)) = self.changing.zip(self.stage) {
            lines.push(format!("The change of {kind} is at the stage {stage}."));
        }
        if let Some(address) = self
            .waits_for
            .filter(|_| self.changing.is_some() || self.secrets_key.is_none())
        {
            lines.push(format!("That waits for the node at {address}."));
        }
        if let Some(since) = self.former_signers_since {
            lines.push(format!(
                "Tokens that were signed before {since:.0} still work: see `plimsoll certs \
                 retire`."
            ));
        }
        lines
    }
}
