//! The cluster's Services, for the variables that name them in a container's environment.

use std::{collections::BTreeMap, time::Duration};

use plimsoll_api::{Client, Event};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::Cache;

/// How long a container's start waits for the first list.
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Service {
    pub metadata: Name,
    pub spec: Spec,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Name {
    pub namespace: String,
    pub name: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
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

    /// The `kubernetes` Service and, with `links`, those of `namespace`. Unless `wait`, it may give none.
    pub async fn visible(&self, namespace: &str, links: bool, wait: bool) -> Result<Vec<Service>, String> {
        if wait && tokio::time::timeout(PATIENCE, self.0.clone().wait_for(Option::is_some)).await.is_err() {
            return Err("services have not yet been read at least once, cannot construct envvars".into());
        }
        let all = self.0.borrow();
        let of = |keep: &dyn Fn(&Name) -> bool| {
            let kept = all.iter().flatten().filter(|(name, spec)| keep(name) && !spec.cluster_ip.is_empty());
            kept.map(|(name, spec)| Service { metadata: name.clone(), spec: spec.clone() }).collect::<Vec<_>>()
        };
        let mut visible = of(&|name| links && name.namespace == namespace);
        if visible.iter().all(|service| service.metadata.name != "kubernetes") {
            visible.extend(of(&|name| name.namespace == "default" && name.name == "kubernetes"));
        }
        Ok(visible)
    }
}

async fn follow(client: Client, cache: Cache, sender: watch::Sender<Option<All>>) {
    let mut watch = client.watch::<Service>("/api/v1/services?fieldSelector=spec.clusterIP%21%3DNone");
    loop {
        let event = watch.try_next().await;
        sender.send_modify(|all| match event {
            Ok(event) => {
                let all = all.get_or_insert_default();
                match event {
                    Event::Listed(list) => *all = list.into_iter().map(|one| (one.metadata, one.spec)).collect(),
                    Event::Changed(service) => drop(all.insert(service.metadata, service.spec)),
                    Event::Deleted(service) => drop(all.remove(&service.metadata)),
                }
                if cache.is_on() {
                    cache.put("services", "", &all.iter().collect::<Vec<_>>());
                }
            }
            Err(_) if all.is_none() => *all = cache.get::<Vec<(Name, Spec)>>("services", "").map(All::from_iter),
            Err(_) => {}
        });
    }
}
