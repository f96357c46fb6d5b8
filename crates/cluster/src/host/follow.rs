//! Following what the control plane tells every host: where the API servers are, a restore, and a rotation's steps.

use std::time::Duration;

use anyhow::Result;
use plimsoll_api::{Client, Event};
use serde_json::Value;
use tokio::sync::watch;

use super::Host;
use crate::credentials;
use crate::layout::exists;
use crate::objects::CONFIG_MAPS;
use crate::objects::shared::{self, Known, Shared};
use crate::parts::Part;
use crate::rotation::step;
use crate::util::{persist, until};

/// After a restore, a watch would wait in silence for a version that lies in the future.
const RELIST: Duration = Duration::from_secs(15);

pub async fn run(host: &Host) -> Result<()> {
    let layout = &host.cluster.layout;
    until(|| async { exists(&layout.pki("node.pem")) }).await;
    let client = persist("load the node's certificate", || credentials::client(layout, "node")).await;
    let latest = watch::Sender::new(Shared::default());
    let listen = async {
        loop {
            let _ = tokio::time::timeout(RELIST, listen(&client, &latest)).await;
        }
    };
    // Apart, because a step may wait for long, and the list of servers must not.
    let servers = on_each(&latest, async |shared| note_servers(host, shared));
    let orders = async {
        until(|| async { host.ready.get() }).await;
        on_each(&latest, async |shared| obey(host, &client, shared).await).await;
    };
    tokio::select! {
        () = listen => Ok(()),
        () = servers => Ok(()),
        () = Box::pin(orders) => Ok(()),
    }
}

async fn listen(client: &Client, latest: &watch::Sender<Shared>) {
    let mut maps = client.watch::<Value>(&format!("{CONFIG_MAPS}?fieldSelector=metadata.name%3D{}", shared::NAME));
    loop {
        let map = match maps.next().await {
            Event::Listed(mut all) => all.pop(),
            Event::Changed(map) => Some(map),
            Event::Deleted(_) => None,
        };
        match map.as_ref().map(Shared::parse) {
            Some(Ok(shared)) => drop(latest.send_replace(shared)),
            Some(Err(error)) => tracing::warn!("{error:#}"),
            None => {}
        }
    }
}

/// Acts on the latest version, and again after a failure.
async fn on_each(latest: &watch::Sender<Shared>, act: impl AsyncFn(&Shared) -> Result<()>) {
    let mut versions = latest.subscribe();
    loop {
        let shared = versions.borrow_and_update().clone();
        match act(&shared).await {
            Ok(()) => drop(versions.changed().await),
            Err(error) => {
                tracing::warn!("{error:#}");
                tokio::time::sleep(Duration::from_secs(2)).await;
            }
        }
    }
}

fn note_servers(host: &Host, shared: &Shared) -> Result<()> {
    // After a restore, the API has the snapshot's list until we replace it.
    if shared.servers.is_empty() || host.known.borrow().restored {
        return Ok(());
    }
    host.remember(|known| known.servers.clone_from(&shared.servers))
}

async fn obey(host: &Host, client: &Client, shared: &Shared) -> Result<()> {
    let known = || host.known.borrow().clone();
    if !host.cluster.is_control_plane() && !shared.version.is_empty() && shared.epoch != known().epoch {
        let reason = "the cluster was restored from a snapshot, so what it had seen is out of date";
        host.restart(&[Part::Node, Part::Proxy, Part::Dns], reason).await?;
        host.remember(|known| known.epoch.clone_from(&shared.epoch))?;
    }
    let rotation = &shared.rotation;
    if rotation.turn.as_ref() == Some(&host.cluster.node.name) {
        if rotation.step != known().step {
            step::take(host, rotation, &host.renewing).await?;
            host.remember(|known| known.step = rotation.step)?;
        }
        step::confirm(client, &host.cluster.node.name, rotation.step).await?;
    }
    Ok(())
}

impl Host {
    /// It holds from now on even if it can't be saved.
    pub(super) fn remember(&self, change: impl FnOnce(&mut Known)) -> Result<()> {
        self.known.send_modify(change);
        self.known.borrow().save(&self.cluster.layout)
    }
}
