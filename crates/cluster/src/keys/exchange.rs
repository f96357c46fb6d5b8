//! Getting keys from the other control-plane nodes, over their join ports. Through etcd, they would lie in the very
//! files that they protect.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result};

use super::plan::Plan;
use super::ring::{Key, Ring};
use super::state::State;
use crate::cluster::{Cluster, JOIN_PORT, url};
use crate::credentials;

pub const PATH: &str = "/v1/keys";
const TIMEOUT: Duration = Duration::from_secs(5);

/// Adds those of the plan's keys that the ring lacks. If some are still missing after `Ok`, no member has them.
pub async fn gather(cluster: &Cluster, state: &State, plan: &Plan, ring: &mut Ring) -> Result<()> {
    let is_whole = |ring: &Ring| plan.uses.names().all(|name| ring.keys.contains_key(name));
    let mut outcome = Ok(());
    for &address in state.reports.keys().filter(|&&address| address != cluster.node.ipv4.node) {
        if is_whole(ring) {
            break;
        }
        let ask = async {
            let client = credentials::client_within(&cluster.layout, credentials::PEER, TIMEOUT).await?;
            anyhow::Ok(client.at(&url(address, JOIN_PORT)).await?.get::<BTreeMap<String, Key>>(PATH).await?)
        };
        match ask.await.with_context(|| format!("cannot get the cluster's keys from {address}")) {
            Ok(mut theirs) => {
                theirs.retain(|name, _| !ring.keys.contains_key(name));
                ring.keys.extend(theirs);
            }
            Err(error) => outcome = Err(error),
        }
    }
    if is_whole(ring) { Ok(()) } else { outcome }
}
