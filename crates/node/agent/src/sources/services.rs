//! The cluster's Services, for the variables that name them in a container's environment.

#![deny(clippy::indexing_slicing)]
#![cfg_attr(not(test), deny(clippy::arithmetic_side_effects))]

use std::{collections::BTreeMap, time::Duration};

use plimsoll_api::{Client, Unreadable, WatchEvent};
use serde::{Deserialize, Serialize};
use tokio::{sync::watch, time::Instant};

use super::Cache;
use crate::task::until;

/// How long a container's start waits for the first list.
const PATIENCE: Duration = Duration::from_secs(10);
/// The offline cache holds all Services in one file, so the changes of this long are written
/// together.
const SAVE_DELAY: Duration = Duration::from_millis(250);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Service {
    pub metadata: Name,
    #[serde(default)]
    pub spec: Spec,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Name {
    pub namespace: String,
    pub name: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Spec {
    #[serde(default, rename = "clusterIP")]
    pub cluster_ip: String,
    #[serde(default)]
    pub ports: Box<[Port]>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Port {
    pub name: Option<String>,
    pub protocol: String,
    pub port: u16,
}

type All = BTreeMap<Name, Spec>;

pub struct Services(watch::Receiver<Option<All>>);

impl Services {
    pub fn start(client: Option<&Client>, cache: Cache) -> Self {
        let (sender, all) = watch::channel(client.is_none().then(All::new));
        if let Some(client) = client {
            tokio::spawn(follow(client.clone(), cache, sender));
        }
        Self(all)
    }

    /// The `kubernetes` Service and, with `links`, those of `namespace`. Unless `wait`, it may give
    /// none.
    pub async fn visible(
        &self,
        namespace: &str,
        links: bool,
        wait: bool,
    ) -> Result<Vec<Service>, String> {
        if wait
            && tokio::time::timeout(PATIENCE, self.0.clone().wait_for(Option::is_some))
                .await
                .is_err()
        {
            return Err(
                "services have not yet been read at least once, cannot construct envvars".into(),
            );
        }
        let all = self.0.borrow();
        let of = |keep: &dyn Fn(&Name) -> bool| {
            let kept = all
                .iter()
                .flatten()
                .filter(|(name, spec)| keep(name) && !spec.cluster_ip.is_empty());
            kept.map(|(name, spec)| Service {
                metadata: name.clone(),
                spec: spec.clone(),
            })
            .collect::<Vec<_>>()
        };
        let mut visible = of(&|name| links && name.namespace == namespace);
        if visible
            .iter()
            .all(|service| service.metadata.name != "kubernetes")
        {
            visible.extend(of(&|name| {
                name.namespace == "default" && name.name == "kubernetes"
            }));
        }
        Ok(visible)
    }
}

async fn follow(client: Client, cache: Cache, sender: watch::Sender<Option<All>>) {
    let mut watch =
        client.watch::<Service>("/api/v1/services?fieldSelector=spec.clusterIP%21%3DNone");
    let mut save_at = None;
    loop {
        tokio::select! {
            event = watch.try_next() => match event {
                Ok(event) => {
                    let delay = if matches!(event, WatchEvent::Listed(_)) { Duration::ZERO } else { SAVE_DELAY };
                    sender.send_modify(|all| apply(all.get_or_insert_default(), event, watch.unreadable()));
                    save_at = save_at.or(Instant::now().checked_add(delay)).filter(|_| cache.is_on());
                }
                Err(_) if sender.borrow().is_none() => {
                    sender.send_replace(cache.get::<Vec<(Name, Spec)>>("services", "").map(All::from_iter));
                }
                Err(_) => {}
            },
            () = until(save_at) => {
                cache.put("services", "", &Vec::from_iter(sender.borrow().iter().flatten()));
                save_at = None;
            }
        }
    }
}

/// A Service that can't be read stays as it was last seen.
fn apply(all: &mut All, event: WatchEvent<Service>, unreadable: &[Unreadable]) {
    match event {
        WatchEvent::Listed(list) => {
            let mut before = std::mem::replace(
                all,
                list.into_iter()
                    .map(|one| (one.metadata, one.spec))
                    .collect(),
            );
            let names = unreadable.iter().map(|one| Name {
                namespace: one.namespace.clone(),
                name: one.name.clone(),
            });
            all.extend(names.filter_map(|name| before.remove_entry(&name)));
        }
        WatchEvent::Changed(service) => drop(all.insert(service.metadata, service.spec)),
        WatchEvent::Deleted(service) => drop(all.remove(&service.metadata)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_drops_what_is_gone_but_not_what_is_unreadable() {
        let name = |name: &str| Name {
            namespace: "shop".into(),
            name: name.into(),
        };
        let mut all = All::from(["gone", "odd"].map(|one| (name(one), Spec::default())));
        let odd = Unreadable {
            namespace: "shop".into(),
            name: "odd".into(),
            uid: "1".into(),
            reason: String::new(),
        };
        apply(&mut all, WatchEvent::Listed(Vec::new()), &[odd]);
        assert_eq!(Vec::from_iter(all.into_keys()), [name("odd")]);
    }
}
