//! Getting keys from the other control-plane nodes, over their join ports. Through etcd, they would
//! lie in the very files that they protect.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Context, Result, bail};

use super::plan::{Plan, Uses};
use super::ring::{Key, Ring};
use super::state::State;
use crate::cluster::{Cluster, JOIN_PORT, url};
use crate::credentials;

pub const PATH: &str = "/v1/keys";
const TIMEOUT: Duration = Duration::from_secs(5);

fn other_members(cluster: &Cluster, state: &State) -> Vec<IpAddr> {
    state
        .reports
        .keys()
        .copied()
        .filter(|&address| address != cluster.node.ipv4.node)
        .collect()
}

async fn keys_of(cluster: &Cluster, address: IpAddr) -> Result<BTreeMap<String, Key>> {
    let ask = async {
        let client =
            credentials::client_within(&cluster.layout, credentials::PEER, TIMEOUT).await?;
        anyhow::Ok(client.at(&url(address, JOIN_PORT)).await?.get(PATH).await?)
    };
    ask.await
        .with_context(|| format!("cannot get the cluster's keys from {address}"))
}

/// A node's report stays in etcd when its upgrade is undone, so only its answer shows which version
/// it runs now.
pub async fn ensure_all_are_upgraded(cluster: &Cluster, state: &State) -> Result<()> {
    for address in other_members(cluster, state) {
        keys_of(cluster, address)
            .await
            .with_context(|| format!("the node at {address} doesn't run this version"))?;
    }
    Ok(())
}

/// Fails if this node would take the last copy of a key with it when it leaves.
pub async fn ensure_others_have_the_keys(cluster: &Cluster, state: &State) -> Result<()> {
    let Some(plan) = &state.plan else {
        return Ok(());
    };
    let mut theirs = Ring {
        uses: Uses::default(),
        keys: BTreeMap::new(),
    };
    let gathered = gather(cluster, state, plan, &mut theirs).await;
    if let Some(name) = plan.needed().find(|&name| !theirs.keys.contains_key(name)) {
        gathered?;
        bail!("no other control-plane node has the key {name} yet: see `plimsoll status` there");
    }
    Ok(())
}

/// Adds those of the plan's keys that the ring lacks. If some are still missing after `Ok`, no
/// member has them.
pub async fn gather(cluster: &Cluster, state: &State, plan: &Plan, ring: &mut Ring) -> Result<()> {
    let is_whole = |ring: &Ring| plan.uses.names().all(|name| ring.keys.contains_key(name));
    let mut outcome = Ok(());
    for address in other_members(cluster, state) {
        if is_whole(ring) {
            break;
        }
        match keys_of(cluster, address).await {
            Ok(mut theirs) => {
                theirs.retain(|name, _| !ring.keys.contains_key(name));
                ring.keys.extend(theirs);
            }
            Err(error) => outcome = Err(error),
        }
    }
    if is_whole(ring) { Ok(()) } else { outcome }
}
