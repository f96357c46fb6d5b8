//! Leading a rotation of the authorities: naming each node that goes next, and starting the next
//! stage when all have finished.

use std::collections::HashSet;
use std::ops::ControlFlow;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use plimsoll_api::Client;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::step;
use crate::api::{CONFIG_MAPS, text};
use crate::config::FolderLayout;
use crate::etcd::Etcd;
use crate::pki::{PkiFiles, kubeconfig};
use crate::state::ca_progress::{CaRotation, RotationKeys};
use crate::state::{RotationStage, cluster_info, node_records};
use crate::util::print_message;

/// The API server adds every authority that it has known to this ConfigMap, for aggregated servers
/// to trust. It never removes one.
const EXTENSION_AUTHENTICATION: &str = "extension-apiserver-authentication";
const STAGES: u64 = 3;
const REPORT_PERIOD: Duration = Duration::from_secs(20);

#[derive(Debug, PartialEq)]
enum Move {
    Begin,
    /// Wait for this node to take its step.
    Await(String),
    /// Tell this node to take its step.
    StartNode(String),
    EndStage,
}

/// `nodes` has each node's name and its last confirmed step, in the order in which they go.
fn next_move(rotation: &CaRotation, nodes: &[(String, u64)]) -> Move {
    if !rotation.unfinished {
        return Move::Begin;
    }
    let behind: Vec<_> = nodes
        .iter()
        .filter(|(_, step)| *step != rotation.step)
        .map(|(name, _)| name)
        .collect();
    match (&rotation.current_node, behind.first()) {
        (Some(current), _) if behind.contains(&current) => Move::Await(current.clone()),
        (_, Some(&first)) => Move::StartNode(first.clone()),
        (_, None) => Move::EndStage,
    }
}

/// Starts or resumes a rotation, and returns when all nodes have finished the stage `until`.
/// `timeout` applies to each single step.
pub async fn run(layout: &FolderLayout, until: RotationStage, timeout: Duration) -> Result<()> {
    let mut coordinator = Coordinator {
        layout,
        admin: kubeconfig::admin_client(layout).await?,
        until,
        final_step: None,
    };
    let mut progressed = Instant::now();
    let mut reported = Instant::now();
    loop {
        match coordinator.advance().await {
            Ok(ControlFlow::Break(())) => return Ok(()),
            Ok(ControlFlow::Continue(())) => progressed = Instant::now(),
            // Errors are expected, since the API server and etcd are among the parts that restart.
            Err(error) if progressed.elapsed() < timeout => {
                if reported.max(progressed).elapsed() > REPORT_PERIOD {
                    print_message(format!("Still waiting: {error:#}"));
                    reported = Instant::now();
                }
                sleep(Duration::from_millis(250)).await;
            }
            Err(error) => {
                bail!("{error:#}. The cluster is safe as it is: run this command again to go on")
            }
        }
    }
}

struct Coordinator<'a> {
    layout: &'a FolderLayout,
    admin: Client,
    until: RotationStage,
    /// The last step of the rotation that this run works on. It keeps the run from starting another
    /// rotation.
    final_step: Option<u64>,
}

impl Coordinator<'_> {
    /// Makes one move, or breaks if there is none left to make. An error says what it is waiting
    /// for.
    async fn advance(&mut self) -> Result<ControlFlow<()>> {
        let layout = self.layout;
        let etcd = Etcd::local(layout).await?;
        let (rotation, revision) = cluster_info::load_rotation(layout, &etcd, &self.admin).await?;
        // The previous move may have reached etcd but not the ConfigMap.
        cluster_info::publish(layout, &etcd, &self.admin).await?;
        if let Some(step) = self.final_step
            && (rotation.step > step || rotation.step == step && !rotation.unfinished)
        {
            let finished = CaRotation { step, ..rotation };
            etcd.delete(&finished.keys_location()).await?;
            return Ok(ControlFlow::Break(()));
        }
        let current_step = rotation.step + u64::from(!rotation.unfinished);
        self.final_step = Some(current_step.next_multiple_of(STAGES)).filter(|&step| step != 0);

        let Some(mut next) = self.next_state(&etcd, rotation).await? else {
            return Ok(ControlFlow::Break(()));
        };
        if next.trust.is_empty() {
            next.trust = RotationKeys::trust_bundle(&etcd, layout, &next).await?;
        }
        // The revision keeps two coordinators from starting two nodes at once.
        let key = cluster_info::etcd_key(cluster_info::ROTATION);
        etcd.replace(&key, revision, &next).await?;
        if let Some(node) = &next.current_node {
            print_message(format!("Stage {}: {node}", next.stage()));
        }
        Ok(ControlFlow::Continue(()))
    }

    /// Does what the next move needs, and returns the state to store. Returns `None` once the stage
    /// `until` is finished.
    async fn next_state(&self, etcd: &Etcd, rotation: CaRotation) -> Result<Option<CaRotation>> {
        let nodes: Vec<_> = node_records::live(etcd, &self.admin)
            .await?
            .into_iter()
            .map(|node| (node.record.name, step::confirmed(&node.metadata)))
            .collect();
        let stage = rotation.stage();
        if rotation.unfinished && stage > self.until {
            return Ok(None);
        }
        let next_stage = CaRotation {
            step: rotation.step + 1,
            current_node: None,
            trust: String::new(),
            unfinished: true,
        };
        match next_move(&rotation, &nodes) {
            Move::Await(node) => {
                bail!("{node} hasn't taken the stage {stage}: bring it back, or delete its Node")
            }
            Move::StartNode(node) => {
                // Restarting one member while another is down would stop the cluster.
                if let Some(member) = etcd.first_unhealthy_member().await? {
                    bail!("the etcd member at {} isn't healthy", member.address);
                }
                Ok(Some(CaRotation {
                    current_node: Some(node),
                    ..rotation
                }))
            }
            Move::Begin => {
                // An interrupted run may have left the previous rotation's keys behind.
                etcd.delete(&rotation.keys_location()).await?;
                let keys = RotationKeys {
                    old: PkiFiles::read_authorities(self.layout)?,
                    new: PkiFiles::new_authorities()?,
                };
                keys.create(etcd, self.layout, &next_stage).await?;
                Ok(Some(next_stage))
            }
            Move::EndStage => {
                self.ensure_pods_trust(&rotation.trust).await?;
                if stage != RotationStage::Retire {
                    return Ok((stage != self.until).then_some(next_stage));
                }
                // The API server creates it again at once, with only the new authority.
                let path = format!("{CONFIG_MAPS}/{EXTENSION_AUTHENTICATION}");
                let _ = self.admin.delete(&path, &json!({})).await;
                Ok(Some(CaRotation {
                    current_node: None,
                    unfinished: false,
                    ..rotation
                }))
            }
        }
    }

    /// Fails until `kube-root-ca.crt`, from which pods get the authority, holds `trust` in every
    /// namespace that isn't being deleted.
    async fn ensure_pods_trust(&self, trust: &str) -> Result<()> {
        const ROOT_CA_MAPS: &str =
            "/api/v1/configmaps?fieldSelector=metadata.name%3Dkube-root-ca.crt";
        const TERMINATING: &str = "/api/v1/namespaces?fieldSelector=status.phase%3DTerminating";
        let maps = self.admin.list::<Value>(ROOT_CA_MAPS).await?.items;
        let namespaces = self.admin.list::<Value>(TERMINATING).await?.items;
        let terminating: HashSet<_> = namespaces
            .iter()
            .map(|namespace| text(&namespace["metadata"]["name"]))
            .collect();
        for map in &maps {
            let namespace = text(&map["metadata"]["namespace"]);
            ensure!(
                map["data"]["ca.crt"] == trust || terminating.contains(namespace),
                "the controllers haven't updated kube-root-ca.crt in the namespace {namespace}"
            );
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_current_node_stays_current_until_it_confirms_or_is_deleted() {
        let at = |current: &str, steps: &[(&str, u64)]| {
            let rotation = CaRotation {
                step: 5,
                current_node: Some(current.into()),
                trust: String::new(),
                unfinished: true,
            };
            next_move(
                &rotation,
                &steps
                    .iter()
                    .map(|&(name, step)| (name.into(), step))
                    .collect::<Vec<_>>(),
            )
        };
        assert_eq!(at("b", &[("a", 4), ("b", 4)]), Move::Await("b".into()));
        assert_eq!(at("a", &[("a", 5), ("b", 4)]), Move::StartNode("b".into()));
        assert_eq!(
            at("gone", &[("a", 5), ("b", 0)]),
            Move::StartNode("b".into())
        );
        assert_eq!(at("b", &[("a", 5), ("b", 5)]), Move::EndStage);
        assert_eq!(next_move(&CaRotation::default(), &[]), Move::Begin);
    }
}
