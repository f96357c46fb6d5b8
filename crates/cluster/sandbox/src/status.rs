//! What `plimsoll sandbox status` shows.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Write as _;
use std::fs;
use std::net::IpAddr;
use std::path::PathBuf;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::publish::Published;
use super::verbs::connect;
use plimsoll_host::cluster::Role;
use plimsoll_host::control::Request;
use plimsoll_host::parts::Part;
use plimsoll_host::supervisor::PartStatus;

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    pub name: String,
    pub folder: PathBuf,
    pub kubeconfig: String,
    pub logs: PathBuf,
    pub ready: bool,
    pub pid: u32,
    /// The first node's.
    pub node_name: String,
    #[serde(rename = "nodeIP")]
    pub node_ip: IpAddr,
    pub nodes: Vec<Node>,
    pub published: Vec<Published>,
    /// Empty with several nodes, which each have their own `plimsoll status`.
    pub parts: BTreeMap<Part, PartStatus>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Node {
    pub name: String,
    pub ip: IpAddr,
    pub role: Role,
    pub on: bool,
}

pub fn get(name: &str) -> Result<Status> {
    let connection = connect(name)?;
    let supervisor = connection.pid()?;
    let mut status: Status = connection.ask(&Request::Status, None)?;
    let children = children(supervisor)?;
    status.pid = supervisor;
    for part in status.parts.values_mut() {
        part.pid = part.pid.and_then(|inner| children.get(&inner).copied());
    }
    Ok(status)
}

/// The children of `parent`: their PIDs as we see them, by their PIDs in their own namespace.
fn children(parent: u32) -> Result<HashMap<u32, u32>> {
    let child = |entry: fs::DirEntry| {
        let pid = entry.file_name().to_str()?.parse().ok()?;
        let status = fs::read_to_string(entry.path().join("status")).ok()?;
        let last = |field| {
            status.lines().find_map(|line| {
                line.strip_prefix(field)?
                    .split('\t')
                    .next_back()?
                    .parse()
                    .ok()
            })
        };
        (last("PPid:")? == parent).then_some((last("NSpid:")?, pid))
    };
    Ok(fs::read_dir("/proc")?.flatten().filter_map(child).collect())
}

pub fn describe(status: &Status) -> Result<String> {
    let mut text = format!(
        "Sandbox:     {} ({})\n",
        status.name,
        if status.ready { "ready" } else { "starting" }
    );
    writeln!(
        text,
        "Kubeconfig:  {}\nLogs:        {}",
        status.kubeconfig,
        status.logs.display()
    )?;
    for Node { name, ip, role, on } in &status.nodes {
        let role = if *role == Role::Worker || status.nodes.len() == 1 {
            ""
        } else {
            ", control plane"
        };
        writeln!(
            text,
            "Node:        {name} at {ip}{role}{}",
            if *on { "" } else { " (off)" }
        )?;
    }
    for published in &status.published {
        writeln!(text, "Published:   {published}")?;
    }
    if !status.parts.is_empty() {
        writeln!(
            text,
            "\nPART         STATE       PROGRAM   PID      RESTARTS  LAST EXIT"
        )?;
    }
    for (name, part) in &status.parts {
        let words = format!(
            "{:<12}{:<10}",
            format!("{:?}", part.state),
            format!("{:?}", part.program)
        )
        .to_lowercase();
        let pid = part.pid.map_or("-".into(), |pid| pid.to_string());
        writeln!(
            text,
            "{name:<13}{words}{pid:<9}{:<10}{}",
            part.restarts,
            part.last_exit.as_deref().unwrap_or("-")
        )?;
    }
    Ok(text)
}
