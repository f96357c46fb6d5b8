//! `plimsoll status`. If some part of it can't be fetched, it says so and shows the rest.

use std::collections::BTreeMap;
use std::io::Write;
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use jiff::Timestamp;
use plimsoll_model::Version;
use serde::Serialize;
use serde_json::{Value, json};

use super::OutputFormat;
use super::args::ShowArgs;
use super::certs::{self, CertificateStatus};
use super::local_node::LocalNode;
use super::table::table;
use super::versions;
use crate::api::text;
use crate::config::{HostConfig, NodeRole, Part};
use crate::etcd::{Etcd, EtcdMember, QuotaReserve};
use crate::host::HostDescription;
use crate::keys::status::KeySummary;
use crate::objects::rbac::LEASES;
use crate::parts::{PartStatus, Restart, RestartLog};
use crate::pki::kubeconfig;
use crate::quota::status::DatabaseStatus;
use crate::state::cluster_info::ClusterInfo;
use crate::state::host_state::HostState;
use crate::state::key_state::KeyState;
use crate::state::snapshot;
use crate::util::joined;
use crate::versions::nodes::{self, NodeVersions};
use crate::versions::{local, skew};

/// The output of `plimsoll status -o json`.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct HostStatus {
    name: String,
    role: NodeRole,
    addresses: Vec<IpAddr>,
    state: RunState,
    control_planes: Vec<IpAddr>,
    api_server: Option<IpAddr>,
    /// The version that every API server has reached.
    kubernetes: Option<Version>,
    /// Each node's programs.
    versions: Vec<NodeVersions>,
    /// The snapshots that upgrades have left in the data folder.
    snapshots: Vec<PathBuf>,
    parts: BTreeMap<Part, PartStatus>,
    members: Vec<EtcdMember>,
    /// The database of this node's etcd member.
    database: Option<DatabaseStatus>,
    leaders: Vec<Leader>,
    /// The stage of an unfinished rotation of the authorities.
    rotation: Option<String>,
    /// Only a lasting control-plane node has this.
    keys: Option<KeySummary>,
    certificates: Vec<CertificateStatus>,
    restarts: Vec<Restart>,
    warnings: Vec<String>,
    /// What couldn't be fetched, and why.
    problems: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum RunState {
    Stopped,
    Starting,
    Ready,
}

/// The holder of a leader election Lease.
#[derive(Serialize)]
struct Leader {
    lease: &'static str,
    holder: String,
    since: String,
    transitions: u64,
}

pub async fn run(args: ShowArgs) -> Result<()> {
    let LocalNode { config, running } = LocalNode::find(&args.folder)?;
    let mut status = HostStatus::from_files(&config)?;
    if let Some(host) = running {
        status.add_live_state(host).await;
    }
    let text = match args.output {
        OutputFormat::Json => serde_json::to_string_pretty(&status)? + "\n",
        OutputFormat::Text => status.describe(),
    };
    std::io::stdout().write_all(text.as_bytes())?;
    ensure!(
        status.state != RunState::Stopped,
        "{} isn't running",
        status.name
    );
    Ok(())
}

impl HostStatus {
    /// The status of a node that isn't running.
    fn from_files(config: &HostConfig) -> Result<Self> {
        Ok(Self {
            name: config.node.name.clone(),
            role: config.node.role,
            addresses: config.node.addresses(),
            state: RunState::Stopped,
            control_planes: HostState::load(&config.layout)?.servers,
            api_server: None,
            kubernetes: None,
            versions: vec![],
            snapshots: snapshot::from_upgrades(&config.layout),
            parts: BTreeMap::new(),
            members: vec![],
            database: None,
            leaders: vec![],
            rotation: None,
            keys: None,
            certificates: certs::list(config),
            restarts: RestartLog::open(&config.layout).entries(),
            warnings: vec![],
            problems: vec![],
        })
    }

    /// Adds what the running host, etcd and the API say.
    async fn add_live_state(&mut self, host: HostDescription) {
        self.state = if host.ready {
            RunState::Ready
        } else {
            RunState::Starting
        };
        self.api_server = host.api_server;
        self.parts = host.parts;
        self.restarts = host.restarts;

        let config = &host.config;
        let (members, database, keys, from_api, versions) = tokio::join!(
            members(config),
            database(config, host.etcd_reserve),
            keys(config),
            leaders_and_cluster_info(config),
            node_versions(config)
        );
        self.members = self.or_problem("The etcd members", members);
        self.database = self.or_problem("etcd's size and quota", database);
        self.keys = self.or_problem("The keys", keys);
        let (
            leaders,
            ClusterInfo {
                rotation,
                kubernetes,
                ..
            },
        ) = self.or_problem("The leaders", from_api);
        self.leaders = leaders;
        self.rotation = rotation.unfinished.then(|| rotation.stage().to_string());
        self.versions = self.or_problem("The nodes' versions", versions);
        self.kubernetes = kubernetes.or_else(|| skew::cluster_version(&self.versions));

        let own = self.versions.iter().filter(|node| node.name == self.name);
        self.warnings
            .extend(own.flat_map(|node| local::warnings(&node.programs)));
        self.warnings.extend(skew::violations(&self.versions));
        if let Some(database) = &self.database {
            self.warnings.extend(database.warning());
        }
        if let Some(cause) = host.key_error {
            self.warnings
                .push(format!("This node's work on the keys is held up: {cause}"));
        }
    }

    /// Returns what was fetched, or records the failure and returns the default.
    fn or_problem<T: Default>(&mut self, what: &str, fetched: Result<T>) -> T {
        fetched.unwrap_or_else(|error| {
            self.problems.push(format!("{what} are unknown: {error:#}"));
            T::default()
        })
    }

    /// The text form: some sentences, and then the tables that have rows.
    fn describe(&self) -> String {
        let mut sections = vec![self.sentences().join("\n") + "\n"];
        let tables = [
            table(
                ["PART", "STATE", "PROGRAM", "PID"],
                self.parts.iter().map(part_row),
            ),
            table(
                ["ETCD MEMBER", "ADDRESS", "ROLE", "HEALTH"],
                self.members.iter().map(member_row),
            ),
            table(
                ["LEASE", "LEADER", "SINCE", "CHANGES"],
                self.leaders.iter().map(leader_row),
            ),
            versions::describe(&self.versions),
            certs::describe(&self.certificates),
        ];
        sections.extend(tables.into_iter().filter(|table| table.lines().count() > 1));
        if self.restarts.is_empty() {
            sections.push("Nothing has restarted.\n".into());
        } else {
            let rows = self.restarts.iter().map(restart_row);
            sections.push(table(["RESTARTED", "PART", "REASON"], rows));
        }
        sections.join("\n")
    }

    fn sentences(&self) -> Vec<String> {
        let mut lines = vec![format!(
            "{} ({}) at {} is {}.",
            self.name,
            json_name(self.role),
            joined(&self.addresses, ", "),
            json_name(self.state)
        )];
        if let Some(server) = self.api_server {
            let servers = joined(&self.control_planes, ", ");
            lines.push(format!(
                "Of the API servers at {servers}, it uses {server}."
            ));
        }
        if let Some(version) = self.kubernetes {
            lines.push(format!("The cluster runs Kubernetes {version}."));
        }
        for file in &self.snapshots {
            lines.push(format!(
                "{} is from before an upgrade, and holds every Secret. Delete it when you no longer need it.",
                file.display()
            ));
        }
        if let Some(stage) = &self.rotation {
            lines.push(format!(
                "The authority's rotation is unfinished, at the stage {stage}."
            ));
        }
        lines.extend(self.keys.iter().flat_map(KeySummary::lines));
        lines.extend(self.database.iter().map(DatabaseStatus::summary));
        for warning in &self.warnings {
            lines.push(format!("Warning: {warning}"));
        }
        lines.extend(self.problems.clone());
        lines
    }
}

/// A worker has no certificate for etcd, and so lists none.
async fn members(config: &HostConfig) -> Result<Vec<EtcdMember>> {
    if config.is_control_plane() {
        Etcd::local(&config.layout)
            .await?
            .members_with_health()
            .await
    } else {
        Ok(vec![])
    }
}

async fn database(
    config: &HostConfig,
    reserve: Option<QuotaReserve>,
) -> Result<Option<DatabaseStatus>> {
    if !config.is_control_plane() {
        return Ok(None);
    }
    let etcd = Etcd::local(&config.layout).await?;
    Ok(Some(DatabaseStatus::read(&etcd, reserve).await?))
}

async fn keys(config: &HostConfig) -> Result<Option<KeySummary>> {
    if !config.is_lasting() || !config.is_control_plane() {
        return Ok(None);
    }
    let etcd = Etcd::local(&config.layout).await?;
    Ok(Some(KeySummary::new(&KeyState::load(&etcd).await?)))
}

/// A throwaway node publishes no versions, so its programs are asked now.
async fn node_versions(config: &HostConfig) -> Result<Vec<NodeVersions>> {
    if config.is_lasting() {
        return nodes::list(&config.layout).await;
    }
    Ok(vec![NodeVersions {
        name: config.node.name.clone(),
        is_control_plane: true,
        programs: local::programs(config),
    }])
}

async fn leaders_and_cluster_info(config: &HostConfig) -> Result<(Vec<Leader>, ClusterInfo)> {
    let client =
        kubeconfig::client_with_timeout(&config.layout, "node", Duration::from_secs(5)).await?;
    let mut leaders = Vec::new();
    for lease in LEASES {
        let path = format!("/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/{lease}");
        if let Some(object) = client.get_opt::<Value>(&path).await? {
            leaders.push(Leader::new(lease, &object["spec"]));
        }
    }
    Ok((leaders, ClusterInfo::get(&config.layout, &client).await?))
}

impl Leader {
    fn new(lease: &'static str, spec: &Value) -> Self {
        // An identity is a host name, an underscore and a random suffix.
        let holder = text(&spec["holderIdentity"]).split('_').next();
        let acquired = text(&spec["acquireTime"]).parse::<Timestamp>();
        Self {
            lease,
            holder: holder.unwrap_or_default().into(),
            since: acquired.map_or(String::new(), |time| format!("{time:.0}")),
            transitions: spec["leaseTransitions"].as_u64().unwrap_or_default(),
        }
    }
}

fn part_row((part, status): (&Part, &PartStatus)) -> [String; 4] {
    [
        part.to_string(),
        json_name(status.state),
        json_name(status.program),
        status.pid.map_or("-".into(), |pid| pid.to_string()),
    ]
}

fn member_row(member: &EtcdMember) -> [String; 4] {
    let role = if member.leader {
        "leader"
    } else if member.learner {
        "learner"
    } else {
        "follower"
    };
    let health = if member.healthy {
        "healthy"
    } else {
        "unhealthy"
    };
    [
        member.name.clone(),
        member.address.to_string(),
        role.into(),
        health.into(),
    ]
}

fn leader_row(leader: &Leader) -> [String; 4] {
    [
        leader.lease.into(),
        leader.holder.clone(),
        leader.since.clone(),
        leader.transitions.to_string(),
    ]
}

fn restart_row(restart: &Restart) -> [String; 3] {
    [
        restart.time.to_string(),
        restart.part.clone(),
        restart.reason.clone(),
    ]
}

/// An enum's variant, spelt as in the JSON output.
fn json_name(variant: impl Serialize) -> String {
    text(&json!(variant)).to_owned()
}
