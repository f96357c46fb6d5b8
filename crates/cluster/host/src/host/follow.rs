//! Following what the control plane tells every host: where the API servers are, a restore, and
//! changes of keys.

use std::cell::RefCell;
use std::time::Duration;

use anyhow::Result;
use plimsoll_api::{Client, WatchEvent};
use serde_json::Value;
use tokio::sync::{Mutex, watch};

use super::Host;
use crate::credentials::{self, tokens};
use crate::etcd::Etcd;
use crate::keys::keeper;
use crate::layout::{Layout, exists};
use crate::objects::CONFIG_MAPS;
use crate::objects::shared::{self, Known, Shared};
use crate::parts::Part;
use crate::rotation::step;
use crate::util::{persist, until};

/// After a restore, a watch would wait in silence for a version that lies in the future.
const RELIST: Duration = Duration::from_secs(15);
const MENDING_PAUSE: Duration = Duration::from_secs(1);

pub async fn run(host: &Host) -> Result<()> {
    let layout = &host.cluster.layout;
    until(|| async { exists(&layout.pki("node.pem")) }).await;
    let client = persist("load the node's certificate", || {
        credentials::client(layout, "node")
    })
    .await;
    let latest = watch::Sender::new(Shared::default());
    let listen = async {
        loop {
            let _ = tokio::time::timeout(RELIST, listen(layout, &client, &latest)).await;
        }
    };
    // Apart, because a step may wait for long, and the list of servers must not.
    let servers = on_each(&latest, async |shared| note_servers(host, shared));
    let restarting = Mutex::new(());
    let orders = async {
        until(|| async { host.ready.get() }).await;
        on_each(&latest, async |shared| {
            obey(host, &client, shared, &restarting).await
        })
        .await;
    };
    // These don't wait until the node is ready, which it can't become with tokens from a retired
    // key.
    let confirmed = RefCell::default();
    let tokens = on_each(&latest, async |shared| {
        keep_tokens(host, &client, shared, &confirmed).await
    });
    let lead = async {
        if host.cluster.is_lasting() && host.cluster.is_control_plane() {
            tokio::join!(keeper::run(host, &restarting), mend(host, &latest));
        }
        std::future::pending().await
    };
    tokio::select! {
        () = listen => Ok(()),
        () = servers => Ok(()),
        () = Box::pin(orders) => Ok(()),
        () = Box::pin(tokens) => Ok(()),
        () = Box::pin(lead) => Ok(()),
    }
}

async fn listen(layout: &Layout, client: &Client, latest: &watch::Sender<Shared>) {
    let mut maps = client.watch::<Value>(&format!(
        "{CONFIG_MAPS}?fieldSelector=metadata.name%3D{}",
        shared::NAME
    ));
    loop {
        let map = match maps.next().await {
            WatchEvent::Listed(mut all) => all.pop(),
            WatchEvent::Changed(map) => Some(map),
            WatchEvent::Deleted(_) => None,
        };
        match Shared::parse(layout, &map.unwrap_or_default()) {
            Ok(shared) => drop(latest.send_replace(shared)),
            Err(error) => tracing::warn!("{error:#}"),
        }
    }
}

/// Puts back what someone else has changed in the ConfigMap, and signs anew what a retired
/// authority signed.
async fn mend(host: &Host, latest: &watch::Sender<Shared>) {
    let layout = &host.cluster.layout;
    until(|| async { host.ready.get() }).await;
    let connect = || async {
        Ok((
            Etcd::local(layout).await?,
            credentials::client(layout, "admin").await?,
        ))
    };
    let (etcd, admin) = persist("load the control plane's certificates", connect).await;
    on_each(latest, async |_| {
        let published = shared::publish(layout, &etcd, &admin).await;
        // The other writer may be as persistent as we are.
        tokio::time::sleep(MENDING_PAUSE).await;
        published
    })
    .await;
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

async fn obey(host: &Host, client: &Client, shared: &Shared, restarting: &Mutex<()>) -> Result<()> {
    let known = || host.known.borrow().clone();
    let new_epoch = shared
        .epoch
        .as_ref()
        .filter(|&epoch| *epoch != known().epoch && !host.cluster.is_control_plane());
    if let Some(epoch) = new_epoch {
        let reason = "the cluster was restored from a snapshot, so what it had seen is out of date";
        host.restart(&[Part::Node, Part::Proxy, Part::Dns], reason)
            .await?;
        // The snapshot may be from before steps that this node has taken.
        host.remember(|known| {
            (known.epoch, known.step) = (epoch.clone(), known.step.min(shared.rotation.step))
        })?;
    }
    let rotation = &shared.rotation;
    if rotation.turn.as_ref() == Some(&host.cluster.node.name) {
        // An earlier step, put back from a copy, would have it trust a retired authority again.
        if rotation.step > known().step {
            let _alone = restarting.lock().await;
            step::take(host, rotation, &host.renewing).await?;
            host.remember(|known| known.step = rotation.step)?;
        }
        step::confirm(client, &host.cluster.node.name, rotation.step).await?;
    }
    Ok(())
}

/// What this run has told the Node: the key, and the epoch, since a restore brings back an older
/// Node.
type Confirmed = Option<(String, Option<String>)>;

async fn keep_tokens(
    host: &Host,
    client: &Client,
    shared: &Shared,
    confirmed: &RefCell<Confirmed>,
) -> Result<()> {
    let Some(key) = &shared.token_key else {
        return Ok(());
    };
    let known = host.known.borrow().clone();
    if known.token_key.as_ref() != Some(key) {
        tokens::renew(&host.cluster, &known.servers).await?;
        host.remember(|known| known.token_key = Some(key.clone()))?;
    }
    let news = Some((key.clone(), shared.epoch.clone()));
    if *confirmed.borrow() != news {
        tokens::confirm(client, &host.cluster.node.name, key).await?;
        confirmed.replace(news);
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
