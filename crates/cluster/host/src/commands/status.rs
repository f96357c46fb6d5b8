//! `plimsoll status`. What can't be asked for is named, and the rest is shown all the same.

use std::collections::BTreeMap;
use std::io::Write;
use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Result, ensure};
use serde::Serialize;
use serde_json::{Value, json};

use super::Found;
use super::args::{Format, ShowArgs};
use super::certs::{self, Certificate};
use super::table::table;
use crate::cluster::{Cluster, Role};
use crate::credentials;
use crate::etcd::upkeep::Reserve;
use crate::etcd::upkeep::report::Database;
use crate::etcd::{Etcd, Member};
use crate::keys::state::{State, Summary};
use crate::objects::roles::LEASES;
use crate::objects::shared::{Known, Shared};
use crate::objects::text;
use crate::parts::Part;
use crate::restarts::{Journal, Restart};
use crate::supervisor::PartStatus;
use crate::util::joined;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Status {
    name: String,
    role: Role,
    addresses: Vec<IpAddr>,
    /// `stopped`, `starting` or `ready`.
    state: &'static str,
    control_planes: Vec<IpAddr>,
    api_server: Option<IpAddr>,
    parts: BTreeMap<Part, PartStatus>,
    members: Vec<Member>,
    /// That of this node's etcd member.
    database: Option<Database>,
    leaders: Vec<Leader>,
    /// The stage of an unfinished one.
    rotation: Option<String>,
    /// On a lasting cluster's control plane.
    keys: Option<Summary>,
    certificates: Vec<Certificate>,
    restarts: Vec<Restart>,
    warnings: Vec<String>,
    problems: Vec<String>,
}

#[derive(Serialize)]
struct Leader {
    lease: &'static str,
    holder: String,
    since: String,
    transitions: u64,
}

pub async fn run(args: ShowArgs) -> Result<()> {
    let Found { cluster, running } = args.folder.find()?;
    let mut status = Status {
        name: cluster.node.name.clone(),
        role: cluster.node.role,
        addresses: cluster.node.addresses(),
        state: "stopped",
        control_planes: Known::load(&cluster.layout)?.servers,
        api_server: None,
        parts: BTreeMap::new(),
        members: vec![],
        database: None,
        leaders: vec![],
        rotation: None,
        keys: None,
        certificates: certs::list(&cluster),
        restarts: Journal::open(&cluster.layout).entries(),
        warnings: vec![],
        problems: vec![],
    };
    if let Some(host) = running {
        status.state = if host.ready { "ready" } else { "starting" };
        (status.api_server, status.parts, status.restarts) =
            (host.api_server, host.parts, host.restarts);
        let (members, database, keys, from_api) = tokio::join!(
            members(&cluster),
            database(&cluster, host.etcd_reserve),
            keys(&cluster),
            from_api(&cluster)
        );
        let mut note = |what: &str, error: anyhow::Error| {
            status
                .problems
                .push(format!("{what} are unknown: {error:#}"))
        };
        status.members = members
            .map_err(|error| note("The etcd members", error))
            .unwrap_or_default();
        status.database = database
            .map_err(|error| note("etcd's size and quota", error))
            .unwrap_or_default();
        status
            .warnings
            .extend(status.database.as_ref().and_then(Database::warning));
        status.warnings.extend(
            host.key_trouble
                .map(|cause| format!("This node's work on the keys is held up: {cause}")),
        );
        status.keys = keys
            .map_err(|error| note("The keys", error))
            .unwrap_or_default();
        (status.leaders, status.rotation) = from_api
            .map_err(|error| note("The leaders", error))
            .unwrap_or_default();
    }
    let text = match args.output {
        Format::Json => serde_json::to_string_pretty(&status)? + "\n",
        Format::Text => describe(&status),
    };
    std::io::stdout().write_all(text.as_bytes())?;
    ensure!(status.state != "stopped", "{} isn't running", status.name);
    Ok(())
}

/// A worker has no key to etcd.
async fn members(cluster: &Cluster) -> Result<Vec<Member>> {
    if cluster.is_control_plane() {
        Etcd::local(&cluster.layout).await?.survey().await
    } else {
        Ok(vec![])
    }
}

async fn database(cluster: &Cluster, reserve: Option<Reserve>) -> Result<Option<Database>> {
    if !cluster.is_control_plane() {
        return Ok(None);
    }
    Database::read(&Etcd::local(&cluster.layout).await?, reserve)
        .await
        .map(Some)
}

async fn keys(cluster: &Cluster) -> Result<Option<Summary>> {
    if !cluster.is_lasting() || !cluster.is_control_plane() {
        return Ok(None);
    }
    Ok(Some(
        State::load(&Etcd::local(&cluster.layout).await?)
            .await?
            .summary(),
    ))
}

async fn from_api(cluster: &Cluster) -> Result<(Vec<Leader>, Option<String>)> {
    let client =
        credentials::client_within(&cluster.layout, "node", Duration::from_secs(5)).await?;
    let mut leaders = Vec::new();
    for lease in LEASES {
        let found = client
            .get_opt::<Value>(&format!(
                "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/{lease}"
            ))
            .await?;
        leaders.extend(found.map(|found| {
            Leader {
                lease,
                holder: text(&found["spec"]["holderIdentity"])
                    .split('_')
                    .next()
                    .unwrap_or_default()
                    .into(),
                since: text(&found["spec"]["acquireTime"])
                    .parse()
                    .map_or(String::new(), |at: jiff::Timestamp| format!("{at:.0}")),
                transitions: found["spec"]["leaseTransitions"]
                    .as_u64()
                    .unwrap_or_default(),
            }
        }));
    }
    let rotation = Shared::get(&cluster.layout, &client).await?.rotation;
    Ok((
        leaders,
        rotation.unfinished.then(|| rotation.stage().to_string()),
    ))
}

fn describe(status: &Status) -> String {
    let word = |value: Value| text(&value).to_owned();
    let mut head = format!(
        "{} ({}) at {} is {}.\n",
        status.name,
        word(json!(status.role)),
        joined(&status.addresses, ", "),
        status.state
    );
    if let Some(server) = status.api_server {
        head += &format!(
            "Of the API servers at {}, it uses {server}.\n",
            joined(&status.control_planes, ", ")
        );
    }
    head.extend(
        status.rotation.iter().map(|stage| {
            format!("The authority's rotation is unfinished, at the stage {stage}.\n")
        }),
    );
    head.extend(
        status
            .keys
            .iter()
            .flat_map(Summary::lines)
            .map(|line| line + "\n"),
    );
    head.extend(
        status
            .database
            .iter()
            .map(|database| database.summary() + "\n"),
    );
    head.extend(
        status
            .warnings
            .iter()
            .map(|warning| format!("Warning: {warning}\n")),
    );
    head.extend(status.problems.iter().map(|problem| format!("{problem}\n")));
    let parts = status.parts.iter().map(|(name, it)| {
        [
            name.to_string(),
            word(json!(it.state)),
            word(json!(it.program)),
            it.pid.map_or("-".into(), |pid| pid.to_string()),
        ]
    });
    let members = status.members.iter().map(|it| {
        let role = if it.leader {
            "leader"
        } else if it.learner {
            "learner"
        } else {
            "follower"
        };
        [
            it.name.clone(),
            it.address.to_string(),
            role.into(),
            if it.healthy { "healthy" } else { "unhealthy" }.into(),
        ]
    });
    let leaders = status.leaders.iter().map(|it| {
        [
            it.lease.into(),
            it.holder.clone(),
            it.since.clone(),
            it.transitions.to_string(),
        ]
    });
    let restarts = status
        .restarts
        .iter()
        .map(|it| [it.time.to_string(), it.part.clone(), it.reason.clone()]);
    let tables = [
        table(["PART", "STATE", "PROGRAM", "PID"], parts),
        table(["ETCD MEMBER", "ADDRESS", "ROLE", "HEALTH"], members),
        table(["LEASE", "LEADER", "SINCE", "CHANGES"], leaders),
        certs::describe(&status.certificates),
    ];
    let restarts = match status.restarts.is_empty() {
        true => "Nothing has restarted.\n".into(),
        false => table(["RESTARTED", "PART", "REASON"], restarts),
    };
    joined(
        [head]
            .into_iter()
            .chain(tables.into_iter().filter(|table| table.lines().count() > 1))
            .chain([restarts]),
        "\n",
    )
}
