//! Fetching keys from the other control-plane nodes, over their join ports. If the keys went
//! through etcd, they would lie in the very files that they protect.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Context, Result, bail};

use crate::config::{HostConfig, JOIN_PORT, url};
use crate::pki::key_ring::{KeyRing, RingKey};
use crate::pki::key_sets::KeySets;
use crate::pki::kubeconfig;
use crate::state::key_plan::KeyPlan;
use crate::state::key_state::KeyState;

/// The route on the join port that serves a node's keys.
pub const PATH: &str = "/v1/keys";
const TIMEOUT: Duration = Duration::from_secs(5);

/// Adds to `ring` the plan's keys that it lacks. If this succeeds and some are still missing, no
/// node has them.
pub async fn fetch_missing(
    config: &HostConfig,
    state: &KeyState,
    plan: &KeyPlan,
    ring: &mut KeyRing,
) -> Result<()> {
    let is_complete = |ring: &KeyRing| {
        plan.key_sets
            .names()
            .all(|name| ring.keys.contains_key(name))
    };
    let mut outcome = Ok(());
    for address in other_nodes(config, state) {
        if is_complete(ring) {
            break;
        }
        match fetch_keys(config, address).await {
            Ok(mut theirs) => {
                theirs.retain(|name, _| !ring.keys.contains_key(name));
                ring.keys.extend(theirs);
            }
            Err(error) => outcome = Err(error),
        }
    }
    if is_complete(ring) { Ok(()) } else { outcome }
}

/// Fails unless every other control-plane node runs a version with key rings.
///
/// A node's report stays in etcd if its upgrade is undone, so only an answer from the node shows
/// which version it runs now.
pub async fn ensure_all_are_upgraded(config: &HostConfig, state: &KeyState) -> Result<()> {
    for address in other_nodes(config, state) {
        fetch_keys(config, address)
            .await
            .with_context(|| format!("the node at {address} doesn't run this version"))?;
    }
    Ok(())
}

/// Fails if this node would take the last copy of a key with it when it leaves.
pub async fn ensure_others_have_the_keys(config: &HostConfig, state: &KeyState) -> Result<()> {
    let Some(plan) = &state.plan else {
        return Ok(());
    };
    let mut theirs = KeyRing {
        key_sets: KeySets::default(),
        keys: BTreeMap::new(),
    };
    let fetched = fetch_missing(config, state, plan, &mut theirs).await;
    if let Some(name) = plan.needed().find(|&name| !theirs.keys.contains_key(name)) {
        fetched?;
        bail!("no other control-plane node has the key {name} yet: see `plimsoll status` there");
    }
    Ok(())
}

fn other_nodes(config: &HostConfig, state: &KeyState) -> Vec<IpAddr> {
    state
        .reports
        .keys()
        .copied()
        .filter(|&address| address != config.node.ipv4.node)
        .collect()
}

async fn fetch_keys(config: &HostConfig, address: IpAddr) -> Result<BTreeMap<String, RingKey>> {
    let ask = async {
        let client =
            kubeconfig::client_with_timeout(&config.layout, kubeconfig::PEER, TIMEOUT).await?;
        anyhow::Ok(client.at(&url(address, JOIN_PORT)).await?.get(PATH).await?)
    };
    ask.await
        .with_context(|| format!("cannot get the cluster's keys from {address}"))
}
