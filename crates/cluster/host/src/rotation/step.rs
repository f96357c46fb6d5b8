//! What one node does in its turn. Each step can be taken twice.

use anyhow::Result;
use plimsoll_api::{Client, Patch};
use serde_json::{Value, json};
use tokio::sync::RwLock;

use super::{CONFIRMED, Keys, Rotation, Stage};
use crate::credentials::{self, leaves, renewal};
use crate::etcd::Etcd;
use crate::host::Host;
use crate::objects::node_path;
use crate::parts::{Part, Program, metrics};

pub async fn take(host: &Host, rotation: &Rotation, renewing: &RwLock<()>) -> Result<()> {
    let (cluster, layout, stage) = (&host.cluster, &host.cluster.layout, rotation.stage());
    tracing::info!("replacing the authority: stage {stage}");
    let no_other_renewal = renewing.write().await;
    if cluster.is_control_plane() {
        Keys::load(&Etcd::local(layout).await?, layout, rotation)
            .await?
            .after(stage)?
            .write(layout)?;
    } else {
        layout.write(&layout.pki("ca.crt"), &rotation.trust)?;
    }
    if stage == Stage::Sign {
        for leaf in leaves::of(cluster) {
            renewal::renew(cluster, &leaf).await?;
        }
    }
    drop(no_other_renewal);

    let theirs = host
        .supervisor
        .status()
        .into_iter()
        .filter(|(_, status)| status.program == Program::Upstream);
    let theirs = theirs.map(|(part, _)| part);
    let (parts, reason): (Vec<_>, _) = match stage {
        Stage::Sign => (
            theirs
                .filter(|&part| part == Part::Apiserver || part.default_program() == Program::Ours)
                .collect(),
            "it is slow to load a new client certificate",
        ),
        _ => (
            theirs.filter(|&part| part != Part::Containerd).collect(),
            "it reads the authority only at start",
        ),
    };
    host.restart(
        &parts,
        &format!("the authority is being replaced (stage {stage}), and {reason}"),
    )
    .await?;
    if cluster.is_control_plane() {
        metrics::register(cluster, &credentials::client(layout, "admin").await?).await?;
    }
    Ok(())
}

pub async fn confirm(client: &Client, node: &str, step: u64) -> Result<()> {
    let marks = json!({"metadata": {"annotations": {CONFIRMED: step.to_string()}}});
    Ok(client
        .patch::<Value>(&node_path(node), Patch::Merge, &marks)
        .await
        .map(drop)?)
}
