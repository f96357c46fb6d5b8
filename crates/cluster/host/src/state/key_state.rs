//! Reading and writing the key plan and the nodes' reports in etcd.

use std::net::IpAddr;

use anyhow::Result;

use super::key_plan::{KeyPlan, NodeReport, NodeReports};
use crate::etcd::{ABSENT, Etcd};

const PREFIX: &str = "/plimsoll/keys/";
/// The plan's key, which exists once every control-plane node runs a version that follows a plan.
pub const PLAN: &str = "/plimsoll/keys/plan";

/// The plan and the reports, as they were read together.
pub struct KeyState {
    pub plan: Option<KeyPlan>,
    /// The plan's revision in etcd.
    revision: u64,
    pub reports: NodeReports,
}

impl KeyState {
    pub async fn load(etcd: &Etcd) -> Result<Self> {
        // The plan is read first. A member that is missing from the list then joined after that
        // read, and so starts with this plan.
        let entries = etcd.list(PREFIX).await?;
        let members = etcd.members().await?;
        let find = |key: &str| entries.iter().find(|entry| entry.key == key);
        let mut reports = NodeReports::new();
        for member in members {
            let report = find(&report_key(member.address)).map(|entry| entry.parse());
            reports.insert(member.address, report.transpose()?);
        }
        let plan = find(PLAN);
        Ok(Self {
            plan: plan.map(|entry| entry.parse()).transpose()?,
            revision: plan.map_or(ABSENT, |entry| entry.revision),
            reports,
        })
    }

    /// Fails if another node has changed the plan since it was loaded.
    pub async fn replace_plan(&self, etcd: &Etcd, plan: &KeyPlan) -> Result<()> {
        etcd.replace(PLAN, self.revision, plan).await
    }

    pub fn report_of(&self, node: IpAddr) -> Option<NodeReport> {
        self.reports.get(&node).copied().flatten()
    }

    /// Stores a node's report. It writes nothing if etcd already has it, so that a node can start
    /// while etcd is full.
    pub async fn store_report(&self, etcd: &Etcd, node: IpAddr, report: NodeReport) -> Result<()> {
        if self.report_of(node) == Some(report) {
            Ok(())
        } else {
            etcd.store(&report_key(node), &report).await
        }
    }
}

fn report_key(node: IpAddr) -> String {
    format!("{PREFIX}nodes/{node}")
}
