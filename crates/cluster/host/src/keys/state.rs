//! The plan and the nodes' reports, as etcd holds them.

use std::net::IpAddr;

use anyhow::Result;
use jiff::Timestamp;
use serde::Serialize;

use super::plan::{self, Kind, Plan, Report, Reports};
use crate::etcd::Etcd;
use crate::etcd::values::ABSENT;
use crate::rotation::Stage;

const FOLDER: &str = "/plimsoll/keys/";
/// It is there once every control-plane node runs a version that follows it.
pub const PLAN: &str = "/plimsoll/keys/plan";

fn report_key(node: IpAddr) -> String {
    format!("{FOLDER}nodes/{node}")
}

pub struct State {
    pub plan: Option<Plan>,
    revision: u64,
    pub reports: Reports,
}

impl State {
    pub async fn load(etcd: &Etcd) -> Result<Self> {
        // In this order, a member that we miss has entered after the plan was read, and so starts
        // with that plan.
        let (entries, members) = (etcd.folder(FOLDER).await?, etcd.members().await?);
        let find = |key: &str| entries.iter().find(|entry| entry.key == key);
        let mut reports = Reports::new();
        for member in members {
            reports.insert(
                member.address,
                find(&report_key(member.address))
                    .map(|it| it.parse())
                    .transpose()?,
            );
        }
        let plan = find(PLAN);
        Ok(Self {
            plan: plan.map(|entry| entry.parse()).transpose()?,
            revision: plan.map_or(ABSENT, |entry| entry.revision),
            reports,
        })
    }

    /// Fails if another node has changed the plan since it was loaded.
    pub async fn replace_plan(&self, etcd: &Etcd, plan: &Plan) -> Result<()> {
        etcd.replace(PLAN, self.revision, plan).await
    }

    pub fn report_of(&self, node: IpAddr) -> Option<Report> {
        self.reports.get(&node).copied().flatten()
    }

    /// Writes nothing if etcd has this report already, so that a node can start while etcd is full.
    pub async fn report(&self, etcd: &Etcd, node: IpAddr, report: Report) -> Result<()> {
        if self.report_of(node) == Some(report) {
            Ok(())
        } else {
            etcd.store(&report_key(node), &report).await
        }
    }

    pub fn summary(&self) -> Summary {
        let plan = self.plan.as_ref();
        let change = plan.and_then(|plan| plan.change.as_ref());
        Summary {
            secrets_key: plan.and_then(|plan| plan.uses.secrets.active.clone()),
            has_own_encryption: plan::has_own_encryption(&self.reports),
            changing: change.map(|change| change.kind),
            stage: change.map(|change| change.stage),
            waits_for: plan::awaited(plan, &self.reports),
            former_signers_since: plan.and_then(|plan| plan.former_signers_since),
        }
    }
}

/// What `plimsoll status` shows.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    /// The name of the key that encrypts Secrets.
    secrets_key: Option<String>,
    has_own_encryption: bool,
    changing: Option<Kind>,
    stage: Option<Stage>,
    waits_for: Option<IpAddr>,
    former_signers_since: Option<Timestamp>,
}

impl Summary {
    pub fn lines(&self) -> Vec<String> {
        let mut lines = vec![match (&self.secrets_key, self.has_own_encryption) {
            (_, true) => "Secrets are stored as your --encryption-provider-config says.".into(),
            _ if self.changing == Some(Kind::Secrets) => {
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
