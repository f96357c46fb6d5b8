//! Leading a rotation: giving each node its turn, and going on to the next stage when all have had
//! it.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use plimsoll_api::Client;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::{CONFIRMED, Keys, Rotation, Stage};
use crate::credentials::authorities::Secrets;
use crate::credentials::client;
use crate::etcd::Etcd;
use crate::layout::Layout;
use crate::objects::shared;
use crate::objects::{CONFIG_MAPS, records, text};

/// The API server adds each authority that it has known to this one, for other servers to trust,
/// and drops none.
const PUBLISHED: &str = "extension-apiserver-authentication";

#[derive(Debug, PartialEq)]
enum Next {
    Begin,
    Await(String),
    GiveTurn(String),
    EndStage,
}

/// `nodes` are in the order of their turns, each with the last step that it has confirmed.
fn next(rotation: &Rotation, nodes: &[(String, u64)]) -> Next {
    let mut behind = nodes
        .iter()
        .filter(|(_, step)| *step != rotation.step)
        .map(|(name, _)| name);
    if !rotation.unfinished {
        Next::Begin
    } else if let Some(name) = behind
        .clone()
        .find(|&name| rotation.turn.as_ref() == Some(name))
    {
        Next::Await(name.clone())
    } else {
        behind
            .next()
            .map_or(Next::EndStage, |name| Next::GiveTurn(name.clone()))
    }
}

struct Driver<'a> {
    layout: &'a Layout,
    admin: Client,
    until: Stage,
    say: &'a dyn Fn(String),
}

/// Starts a rotation or takes one up, and returns when all nodes have taken the stage `until`.
/// `patience` is for each single step.
pub async fn run(
    layout: &Layout,
    until: Stage,
    patience: Duration,
    say: &dyn Fn(String),
) -> Result<()> {
    let driver = Driver {
        layout,
        admin: client(layout, "admin").await?,
        until,
        say,
    };
    let (mut progressed, mut last, mut told) = (Instant::now(), 0, Instant::now());
    loop {
        match driver.advance(&mut last).await {
            Ok(true) => return Ok(()),
            Ok(false) => progressed = Instant::now(),
            // The API server and etcd are among what restarts.
            Err(error) if progressed.elapsed() < patience => {
                if told.max(progressed).elapsed() > Duration::from_secs(20) {
                    say(format!("Still waiting: {error:#}"));
                    told = Instant::now();
                }
                sleep(Duration::from_millis(250)).await;
            }
            Err(error) => {
                bail!("{error:#}. The cluster is safe as it is: run this command again to go on")
            }
        }
    }
}

impl Driver<'_> {
    /// Makes one move, and returns whether that was the last. An error says what it waits for.
    /// `last` is the step that ends the rotation that this run has met, so that it never starts
    /// another.
    async fn advance(&self, last: &mut u64) -> Result<bool> {
        let (layout, etcd) = (self.layout, Etcd::local(self.layout).await?);
        let (rotation, revision) = Rotation::load(&etcd, &self.admin, layout).await?;
        // The last move may have got no further than etcd.
        shared::publish(layout, &etcd, &self.admin).await?;
        if *last != 0 && (rotation.step > *last || rotation.step == *last && !rotation.unfinished) {
            return etcd
                .delete(
                    &Rotation {
                        step: *last,
                        ..rotation
                    }
                    .key(),
                )
                .await
                .map(|()| true);
        }
        *last = (rotation.step + u64::from(!rotation.unfinished)).next_multiple_of(3);
        let confirmed = |marks: &Value| {
            text(&marks["annotations"][CONFIRMED])
                .parse()
                .unwrap_or_default()
        };
        let nodes: Vec<_> = records::live(&etcd, &self.admin)
            .await?
            .into_iter()
            .map(|(it, marks)| (it.name, confirmed(&marks)))
            .collect();
        let stage = rotation.stage();
        let following = Rotation {
            step: rotation.step + 1,
            turn: None,
            trust: String::new(),
            unfinished: true,
        };
        let mut changed = match next(&rotation, &nodes) {
            _ if rotation.unfinished && stage > self.until => return Ok(true),
            Next::Await(node) => {
                bail!("{node} hasn't taken the stage {stage}: bring it back, or delete its Node")
            }
            Next::GiveTurn(node) => {
                // Restarting one member while another is down would stop the cluster.
                if let Some(member) = etcd.survey().await?.iter().find(|member| !member.healthy) {
                    bail!("the etcd member at {} isn't healthy", member.address);
                }
                Rotation {
                    turn: Some(node),
                    ..rotation
                }
            }
            Next::Begin => {
                etcd.delete(&rotation.key()).await?;
                let keys = Keys {
                    old: Secrets::read_authorities(layout)?,
                    new: Secrets::new_authorities()?,
                };
                keys.create(&etcd, layout, &following).await?;
                following
            }
            Next::EndStage => {
                self.pods_trust(&rotation.trust).await?;
                match stage {
                    Stage::Retire => {
                        // It comes back at once, with only the new one.
                        let _ = self
                            .admin
                            .delete(&format!("{CONFIG_MAPS}/{PUBLISHED}"), &json!({}))
                            .await;
                        Rotation {
                            turn: None,
                            unfinished: false,
                            ..rotation
                        }
                    }
                    _ if stage == self.until => return Ok(true),
                    _ => following,
                }
            }
        };
        if changed.trust.is_empty() {
            changed.trust = Keys::load(&etcd, layout, &changed)
                .await?
                .after(changed.stage())?
                .get("ca.crt")?
                .into();
        }
        // With the revision, so that two of us can't give two nodes their turn at once.
        etcd.replace(&shared::etcd_key(shared::ROTATION), revision, &changed)
            .await?;
        changed
            .turn
            .iter()
            .for_each(|node| (self.say)(format!("Stage {}: {node}", changed.stage())));
        Ok(false)
    }

    /// Pods get the authority from a ConfigMap in their namespace.
    async fn pods_trust(&self, trust: &str) -> Result<()> {
        let all = self
            .admin
            .list::<Value>("/api/v1/configmaps?fieldSelector=metadata.name%3Dkube-root-ca.crt")
            .await?;
        let ending = self
            .admin
            .list::<Value>("/api/v1/namespaces?fieldSelector=status.phase%3DTerminating")
            .await?;
        let ending: HashSet<_> = ending
            .items
            .iter()
            .map(|namespace| text(&namespace["metadata"]["name"]))
            .collect();
        for map in all
            .items
            .iter()
            .filter(|map| map["data"]["ca.crt"] != trust)
        {
            let namespace = text(&map["metadata"]["namespace"]);
            let is_ending = ending.contains(namespace);
            ensure!(
                is_ending,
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
    fn one_node_has_the_turn_until_it_confirms_or_is_deleted() {
        let at = |turn: &str, steps: &[(&str, u64)]| {
            let rotation = Rotation {
                step: 5,
                turn: Some(turn.into()),
                trust: String::new(),
                unfinished: true,
            };
            next(
                &rotation,
                &steps
                    .iter()
                    .map(|&(name, step)| (name.into(), step))
                    .collect::<Vec<_>>(),
            )
        };
        assert_eq!(at("b", &[("a", 4), ("b", 4)]), Next::Await("b".into()));
        assert_eq!(at("a", &[("a", 5), ("b", 4)]), Next::GiveTurn("b".into()));
        assert_eq!(
            at("gone", &[("a", 5), ("b", 0)]),
            Next::GiveTurn("b".into())
        );
        assert_eq!(at("b", &[("a", 5), ("b", 5)]), Next::EndStage);
        assert_eq!(next(&Rotation::default(), &[]), Next::Begin);
    }
}
