//! Deciding on a request to join, and creating the new node's Node, record and credentials.

use std::net::IpAddr;

use anyhow::{Context, Result};
use plimsoll_api::Client;
use plimsoll_serving::listen;
use plimsoll_serving::reply::HttpError;
use serde_json::{Value, json};
use tokio::sync::{Mutex, Semaphore};

use super::protocol::{JoinRequest, JoinResponse, forbidden, unavailable};
use super::token::JoinToken;
use crate::api::{node_path, text};
use crate::config::{HostConfig, HostSettings, NodeRole, Part};
use crate::etcd::Etcd;
use crate::pki::{PkiFiles, authorities, tokens};
use crate::state::host_state::HostState;
use crate::state::{cluster_info, node_records};
use crate::util::sha256;
use crate::versions::nodes::{self, NodeVersions};
use crate::versions::skew;

/// A Node's annotation, with a digest of the request that created it.
const CLAIM_ANNOTATION: &str = "plimsoll.io/join-claim";
/// This limits the load that callers without a token can put on the API server. A client that is
/// turned away tries again.
const TOKEN_CHECKS_AT_ONCE: usize = 16;

pub struct JoinAdmission {
    config: HostConfig,
    admin: Client,
    token_checks: Semaphore,
    /// Joins run one at a time, so that two can't take the same address. Only callers with a valid
    /// token wait for this.
    join_lock: Mutex<()>,
}

impl JoinAdmission {
    pub fn new(config: &HostConfig, admin: &Client) -> Self {
        Self {
            config: config.clone(),
            admin: admin.clone(),
            token_checks: Semaphore::new(TOKEN_CHECKS_AT_ONCE),
            join_lock: Mutex::default(),
        }
    }

    pub async fn admit(
        &self,
        caller: &http::Extensions,
        request: &JoinRequest,
    ) -> Result<JoinResponse, HttpError> {
        self.check_token(&request.token, request.role).await?;
        listen::mark_authenticated(caller);
        let _one_join = self.join_lock.lock().await;
        let HostConfig {
            layout, node: own, ..
        } = &self.config;
        let mut settings = own
            .for_node(&request.name, request.role, &request.addresses)
            .map_err(forbidden)?;
        if request.role == NodeRole::ControlPlane && !request.keeps_a_key_ring {
            return Err(forbidden(
                "this version of Plimsoll can't read encrypted Secrets: upgrade it, and join again",
            ));
        }
        self.check_version(request).await?;
        let etcd = Etcd::local(layout).await.map_err(unavailable)?;
        let (rotation, _) = cluster_info::load_rotation(layout, &etcd, &self.admin)
            .await
            .map_err(unavailable)?;
        if rotation.unfinished {
            return Err(forbidden(
                "the cluster's authority is being replaced: finish `plimsoll certs rotate --ca` \
                 first",
            ));
        }
        let taken = self
            .taken_addresses(&etcd, &request.name)
            .await
            .map_err(unavailable)?;
        settings.uid = self.create_node(request, &taken).await?;
        let pki = self
            .issue_credentials(&etcd, &settings)
            .await
            .map_err(unavailable)?;

        let HostState {
            mut servers, epoch, ..
        } = HostState::load(layout).map_err(unavailable)?;
        if !servers.contains(&own.ipv4.node) {
            servers.push(own.ipv4.node);
        }
        let state = HostState {
            servers,
            epoch,
            step: rotation.step,
            ..HostState::default()
        };
        Ok(JoinResponse {
            settings,
            pki,
            state,
        })
    }

    async fn check_token(&self, token: &str, role: NodeRole) -> Result<(), HttpError> {
        let token = token.parse::<JoinToken>().map_err(forbidden)?;
        let _permit = self
            .token_checks
            .try_acquire()
            .context("too many are joining at once")
            .map_err(unavailable)?;
        let stored = token
            .get_config_map(&self.admin)
            .await
            .map_err(unavailable)?;
        let trusted =
            authorities::trusted(&self.config.layout, authorities::CLUSTER).map_err(unavailable)?;
        token
            .verify(&stored, &trusted, role, jiff::Timestamp::now())
            .map_err(forbidden)
    }

    async fn check_version(&self, request: &JoinRequest) -> Result<(), HttpError> {
        let HostConfig { layout, node, .. } = &self.config;
        let own = HostState::load(layout).map_err(unavailable)?.kubernetes;
        let (Some(own), Some(version)) = (own, request.kubernetes) else {
            return Ok(());
        };
        // This node may not have reported yet.
        let mut all = nodes::list(layout).await.map_err(unavailable)?;
        all.retain(|other| other.name != node.name);
        all.push(NodeVersions {
            name: node.name.clone(),
            is_control_plane: true,
            programs: [(Part::Apiserver.upstream_name().into(), own)].into(),
        });
        let oldest = all
            .iter()
            .filter_map(NodeVersions::server)
            .fold(own, Ord::min);
        skew::check_join(request.role, version, &all).map_err(|refusal| {
            forbidden(format!(
                "{refusal}. To join now, give `--kubernetes {}`",
                oldest.without_patch()
            ))
        })
    }

    /// The addresses that the node `name` must not have. With a certificate for one of them, it
    /// could pose as another node or as the API server.
    async fn taken_addresses(&self, etcd: &Etcd, name: &str) -> Result<Vec<IpAddr>> {
        let mut taken = self.config.node.addresses();
        taken.extend(self.config.node.tls_addresses());
        for node in node_records::live(etcd, &self.admin).await? {
            if node.record.name != name {
                taken.extend(node.record.addresses);
            }
        }
        Ok(taken)
    }

    /// Returns the Node's UID. An existing Node is accepted only if an identical request created
    /// it.
    async fn create_node(
        &self,
        request: &JoinRequest,
        taken: &[IpAddr],
    ) -> Result<String, HttpError> {
        let JoinRequest {
            name,
            role,
            addresses,
            claim,
            ..
        } = request;
        let existing = self
            .admin
            .get_opt::<Value>(&node_path(name))
            .await
            .map_err(unavailable)?;
        let digest = sha256(json!([claim, role, addresses]).to_string());
        if let Some(node) = &existing
            && node["metadata"]["annotations"][CLAIM_ANNOTATION] != digest
        {
            return Err(forbidden(format!(
                "there is a Node named {name} already: choose another --node-name, or `kubectl \
                 delete node {name}`"
            )));
        }
        if let Some(address) = addresses.iter().find(|address| taken.contains(address)) {
            return Err(forbidden(format!("{address} is another node's address")));
        }
        let node = match existing {
            Some(node) => node,
            None => self
                .admin
                .post("/api/v1/nodes", &new_node(name, &digest))
                .await
                .map_err(unavailable)?,
        };
        Ok(text(&node["metadata"]["uid"]).to_owned())
    }

    /// Records the node, and returns the files for its `pki/`.
    ///
    /// A worker gets only the authority's certificate and its tokens. It requests its first
    /// certificates in the same way as it replaces expired ones.
    async fn issue_credentials(&self, etcd: &Etcd, node: &HostSettings) -> Result<PkiFiles> {
        node_records::register(etcd, &self.admin, node, &node.uid).await?;
        node_records::prune(etcd, &self.admin).await?;
        let mut files = PkiFiles::read(&self.config.layout)?;
        if node.role == NodeRole::Worker {
            files.0.retain(|name, _| name == "ca.crt");
            let tokens = tokens::for_worker(&self.admin, &node.name, &node.uid).await?;
            files.0.extend(tokens.0);
        }
        Ok(files)
    }
}

/// The Node of a machine that joins. A worker's agent doesn't register itself, and kubelet then
/// never sets the label by which selectors, anti-affinity and local volumes tell nodes apart.
fn new_node(name: &str, claim_digest: &str) -> Value {
    json!({"metadata": {
        "name": name,
        "labels": {"kubernetes.io/hostname": name},
        "annotations": {CLAIM_ANNOTATION: claim_digest},
    }})
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_joining_node_has_its_host_name_before_any_agent_runs() {
        let labels = &new_node("edge-7", "digest")["metadata"]["labels"];
        assert_eq!(labels["kubernetes.io/hostname"], "edge-7");
    }
}
