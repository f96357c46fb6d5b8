//! What `plimsoll sandbox status` shows.

use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;
use std::path::PathBuf;

use plimsoll_host::config::{NodeRole, Part};
use plimsoll_host::embed::PartStatus;
use serde::{Deserialize, Serialize};

use crate::publish::PublishedPort;

/// The output of `plimsoll sandbox status -o json`. It displays as the text form.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SandboxStatus {
    pub name: String,
    pub folder: PathBuf,
    pub kubeconfig: String,
    pub logs: PathBuf,
    pub ready: bool,
    /// The supervisor's PID.
    pub pid: u32,
    /// The first node's name.
    pub node_name: String,
    #[serde(rename = "nodeIP")]
    pub node_ip: IpAddr,
    pub nodes: Vec<SandboxNode>,
    pub published: Vec<PublishedPort>,
    /// It is empty with several nodes, since each has its own `plimsoll status`.
    pub parts: BTreeMap<Part, PartStatus>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct SandboxNode {
    pub name: String,
    pub ip: IpAddr,
    pub role: NodeRole,
    /// Whether it has power.
    pub on: bool,
}

impl fmt::Display for SandboxStatus {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let state = if self.ready { "ready" } else { "starting" };
        writeln!(f, "Sandbox:     {} ({state})", self.name)?;
        writeln!(f, "Kubeconfig:  {}", self.kubeconfig)?;
        writeln!(f, "Logs:        {}", self.logs.display())?;
        for SandboxNode { name, ip, role, on } in &self.nodes {
            write!(f, "Node:        {name} at {ip}")?;
            if *role == NodeRole::ControlPlane && self.nodes.len() > 1 {
                write!(f, ", control plane")?;
            }
            writeln!(f, "{}", if *on { "" } else { " (off)" })?;
        }
        for published in &self.published {
            writeln!(f, "Published:   {published}")?;
        }
        if !self.parts.is_empty() {
            writeln!(
                f,
                "\nPART         STATE       PROGRAM   PID      RESTARTS  LAST EXIT"
            )?;
        }
        for (name, part) in &self.parts {
            let state = format!("{:?}", part.state).to_lowercase();
            let program = format!("{:?}", part.program).to_lowercase();
            let pid = part.pid.map_or("-".into(), |pid| pid.to_string());
            let restarts = part.restarts;
            let last_exit = part.last_exit.as_deref().unwrap_or("-");
            writeln!(
                f,
                "{name:<13}{state:<12}{program:<10}{pid:<9}{restarts:<10}{last_exit}"
            )?;
        }
        Ok(())
    }
}
