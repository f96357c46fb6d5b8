//! One node's step in a rotation of the authorities. A step is safe to repeat.

use anyhow::Result;
use plimsoll_api::Client;
use serde_json::Value;

use crate::api::{self, text};
use crate::config::{Part, Program};
use crate::etcd::Etcd;
use crate::host::Host;
use crate::parts::metrics;
use crate::pki::{certificates, kubeconfig, renewal};
use crate::state::RotationStage;
use crate::state::ca_progress::{CaRotation, RotationKeys};

/// A Node's annotation, with the last step that the node has taken.
const STEP_ANNOTATION: &str = "plimsoll.io/authority-step";

/// Updates this node's files for the rotation's stage, and restarts the parts that don't reload
/// them.
pub async fn take(host: &Host, rotation: &CaRotation) -> Result<()> {
    let config = &host.config;
    let stage = rotation.stage();
    tracing::info!("replacing the authority: stage {stage}");
    update_files(host, rotation).await?;

    let mut parts = Vec::new();
    for (part, status) in host.supervisor.status() {
        if status.program == Program::Upstream && needs_restart(part, stage) {
            parts.push(part);
        }
    }
    let cause = match stage {
        RotationStage::Sign => "it is slow to load a new client certificate",
        RotationStage::Trust | RotationStage::Retire => "it reads the authority only at start",
    };
    let reason = format!("the authority is being replaced (stage {stage}), and {cause}");
    host.restart(&parts, &reason).await?;
    if config.is_control_plane() {
        // The APIService holds a copy of the authorities.
        let admin = kubeconfig::admin_client(&config.layout).await?;
        metrics::register(config, &admin).await?;
    }
    Ok(())
}

async fn update_files(host: &Host, rotation: &CaRotation) -> Result<()> {
    let config = &host.config;
    let layout = &config.layout;
    let _no_other_renewal = host.renewal_lock.write().await;
    if config.is_control_plane() {
        let keys = RotationKeys::load(&Etcd::local(layout).await?, layout, rotation).await?;
        keys.files_after(rotation.stage())?.write(layout)?;
    } else {
        layout.write(&layout.pki("ca.crt"), &rotation.trust)?;
    }
    if rotation.stage() == RotationStage::Sign {
        for spec in certificates::for_node(config) {
            renewal::renew(config, &spec).await?;
        }
    }
    Ok(())
}

/// Whether upstream's program for a part must restart in this stage. Ours never need to.
fn needs_restart(part: Part, stage: RotationStage) -> bool {
    match stage {
        // These are the parts that call others with a client certificate.
        RotationStage::Sign => part == Part::Apiserver || part.default_program() == Program::Ours,
        RotationStage::Trust | RotationStage::Retire => part != Part::Containerd,
    }
}

/// Records on the Node that it has taken `step`.
pub async fn confirm(client: &Client, node: &str, step: u64) -> Result<()> {
    api::annotate_node(client, node, STEP_ANNOTATION, &step.to_string()).await
}

/// The step that [`confirm`] recorded in a Node's metadata, or 0.
pub fn confirmed(metadata: &Value) -> u64 {
    let step = text(&metadata["annotations"][STEP_ANNOTATION]);
    step.parse().unwrap_or_default()
}
