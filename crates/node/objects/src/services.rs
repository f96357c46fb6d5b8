//! Watches the cluster's Services, for the variables that name them in a container's environment.

use std::{collections::BTreeMap, time::Duration};

use plimsoll_api::{Client, Unreadable, WatchEvent};
use plimsoll_base::task::until;
use serde::{Deserialize, Serialize};
use tokio::{sync::watch, time::Instant};

use crate::offline_cache::OfflineCache;

/// How long a container's start waits for the first list of Services.
const FIRST_LIST_TIMEOUT: Duration = Duration::from_secs(10);
/// The offline cache holds all Services in one file, so changes within this time share one write.
const SAVE_DELAY: Duration = Duration::from_millis(250);
const CACHE_KIND: &str = "services";
/// Headless Services get no variables, so they aren't watched.
const WATCH_PATH: &str = "/api/v1/services?fieldSelector=spec.clusterIP%21%3DNone";

/// Neither the API server nor the offline cache gave a list of Services in time.
#[derive(Debug, thiserror::Error)]
#[error("services have not yet been read at least once, cannot construct envvars")]
pub struct ServicesNotListed;

/// The few fields of a Service that its variables, the "service links", are made from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LinkedService {
    pub metadata: ServiceName,
    #[serde(default)]
    pub spec: ServiceSpec,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ServiceName {
    pub namespace: String,
    pub name: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ServiceSpec {
    #[serde(default, rename = "clusterIP")]
    pub cluster_ip: String,
    #[serde(default)]
    pub ports: Box<[ServicePort]>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ServicePort {
    pub name: Option<String>,
    pub protocol: String,
    pub port: u16,
}

type ServiceMap = BTreeMap<ServiceName, ServiceSpec>;

/// Lists Services from the node's one watch of them.
#[derive(Clone)]
pub struct ServiceLister {
    /// `None` until the first list has come.
    services: watch::Receiver<Option<ServiceMap>>,
}

impl ServiceLister {
    /// Starts the watch. A node without a `client` has no Services.
    pub fn start(client: Option<&Client>, cache: OfflineCache) -> Self {
        let (sender, services) = watch::channel(client.is_none().then(ServiceMap::new));
        if let Some(client) = client {
            tokio::spawn(run_watch(client.clone(), cache, sender));
        }
        Self { services }
    }

    /// Waits a limited time for the first list of Services.
    pub async fn wait_until_listed(&self) -> Result<(), ServicesNotListed> {
        let mut services = self.services.clone();
        let listed = tokio::time::timeout(FIRST_LIST_TIMEOUT, services.wait_for(Option::is_some));
        listed.await.map(drop).map_err(|_| ServicesNotListed)
    }

    /// Lists the Services that a pod in `namespace` gets variables for: `kubernetes` and, with
    /// `enable_service_links`, those of its own namespace.
    pub fn for_pod(&self, namespace: &str, enable_service_links: bool) -> Vec<LinkedService> {
        let mut services =
            self.select(&|service| enable_service_links && service.namespace == namespace);
        // A Service of that name in the pod's own namespace hides the API server's.
        let is_kubernetes = |service: &ServiceName| service.name == "kubernetes";
        if !services.iter().any(|own| is_kubernetes(&own.metadata)) {
            services.extend(
                self.select(&|service| service.namespace == "default" && is_kubernetes(service)),
            );
        }
        services
    }

    fn select(&self, is_wanted: &dyn Fn(&ServiceName) -> bool) -> Vec<LinkedService> {
        let services = self.services.borrow();
        services
            .iter()
            .flatten()
            .filter(|(name, spec)| is_wanted(name) && !spec.cluster_ip.is_empty())
            .map(|(name, spec)| LinkedService {
                metadata: name.clone(),
                spec: spec.clone(),
            })
            .collect()
    }
}

async fn run_watch(client: Client, cache: OfflineCache, sender: watch::Sender<Option<ServiceMap>>) {
    let mut watch = client.watch::<LinkedService>(WATCH_PATH);
    let mut save_at = None;
    loop {
        let event = tokio::select! {
            event = watch.try_next() => event,
            () = until(save_at) => {
                cache.put(CACHE_KIND, "", &Vec::from_iter(sender.borrow().iter().flatten()));
                save_at = None;
                continue;
            }
        };
        match event {
            Ok(event) => {
                let delay = match event {
                    WatchEvent::Listed(_) => Duration::ZERO,
                    _ => SAVE_DELAY,
                };
                sender.send_modify(|services| {
                    apply(services.get_or_insert_default(), event, watch.unreadable());
                });
                if cache.is_on() && save_at.is_none() {
                    save_at = Instant::now().checked_add(delay);
                }
            }
            Err(_) if sender.borrow().is_none() => {
                let cached = cache.get::<Vec<(ServiceName, ServiceSpec)>>(CACHE_KIND, "");
                sender.send_replace(cached.map(ServiceMap::from_iter));
            }
            Err(_) => {}
        }
    }
}

/// Applies a watch event. A Service that can't be decoded stays as it was last seen.
fn apply(services: &mut ServiceMap, event: WatchEvent<LinkedService>, unreadable: &[Unreadable]) {
    match event {
        WatchEvent::Listed(list) => {
            let listed = list.into_iter().map(|one| (one.metadata, one.spec));
            let mut before = std::mem::replace(services, listed.collect());
            for service in unreadable {
                services.extend(before.remove_entry(&ServiceName {
                    namespace: service.namespace.clone(),
                    name: service.name.clone(),
                }));
            }
        }
        WatchEvent::Changed(service) => {
            services.insert(service.metadata, service.spec);
        }
        WatchEvent::Deleted(service) => {
            services.remove(&service.metadata);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_drops_what_is_gone_but_not_what_is_unreadable() {
        let name = |name: &str| ServiceName {
            namespace: "shop".into(),
            name: name.into(),
        };
        let mut all =
            ServiceMap::from(["gone", "odd"].map(|one| (name(one), ServiceSpec::default())));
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
