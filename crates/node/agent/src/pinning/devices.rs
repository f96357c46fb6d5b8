//! Making a pod's devices ready: before its sandbox, where network plugins look for them, and
//! before each container.

use std::{
    collections::{BTreeMap, BTreeSet},
    pin::pin,
    time::Duration,
};

use plimsoll_base::files;
use plimsoll_cri::v1::{CdiDevice, ContainerConfig, Device, Mount};
use plimsoll_node_plugins::{DeviceAllocation, proto::device_plugin::ContainerAllocateResponse};
use plimsoll_node_pod::PodExt;
use serde_json::json;

use crate::{context::Scope, takeover};

/// A call to `Allocate` that takes this long gets an event.
const SLOW: Duration = Duration::from_secs(30);

/// The IDs of a container's devices, by resource.
pub(super) type WatchedObject = BTreeMap<String, BTreeSet<String>>;

fn held(scope: &Scope, container: &str) -> WatchedObject {
    let ledger = scope.context.pins.ledger.borrow();
    ledger
        .container(&scope.pod.uid(), container)
        .map(|grant| grant.devices.clone())
        .unwrap_or_default()
}

/// What the plugin told this agent, an earlier one or kubelet about the container's devices.
async fn recall(scope: &Scope, container: &str, resource: &str) -> Option<DeviceAllocation> {
    let (uid, container, resource) = (scope.pod.uid(), container.to_owned(), resource.to_owned());
    let file = scope
        .context
        .paths
        .device_allocation(&uid, &container, &resource);
    let read = move || {
        let own = std::fs::read(file)
            .ok()
            .and_then(|bytes| DeviceAllocation::from_bytes(&bytes));
        Ok(own.or_else(|| takeover::Devices::read().allocation(&uid, &container, &resource)))
    };
    files::blocking(read).await.ok().flatten()
}

/// Calls the plugin's `Allocate` only once for a container and its devices, as kubelet does. Some
/// plugins fail a second call.
async fn allocate(
    scope: &Scope,
    container: &str,
    resource: &str,
    ids: &BTreeSet<String>,
) -> Result<ContainerAllocateResponse, String> {
    if let Some(fitting) = recall(scope, container, resource)
        .await
        .and_then(|earlier| earlier.response_for(ids))
    {
        return Ok(fitting);
    }
    let mut call = pin!(scope.context.pins.plugins.allocate(resource, ids));
    let fitting = match tokio::time::timeout(SLOW, &mut call).await {
        Ok(answer) => answer.map_err(|error| error.to_string())?,
        Err(_) => {
            let waited = SLOW.as_secs();
            scope.warn(
                super::WAITING,
                format!("The device plugin for {resource} has not answered in {waited} s"),
            );
            call.await.map_err(|error| error.to_string())?
        }
    };
    let file = scope
        .context
        .paths
        .device_allocation(&scope.pod.uid(), container, resource);
    let bytes = DeviceAllocation::new(ids, &fitting).to_bytes();
    if let Err(error) = files::blocking(move || files::replace_private(&file, &bytes)).await {
        tracing::warn!(
            "pod {}: can't keep what the plugin for {resource} answered: {error}",
            scope.pod.full_name()
        );
    }
    Ok(fitting)
}

/// Settles which devices the pod has, for good, and returns the sandbox's annotation that records
/// them. Plugins have a say before its first sandbox.
pub async fn attach(scope: &Scope, is_first: bool) -> Result<Option<String>, String> {
    let (pins, uid, mut all) = (&scope.context.pins, scope.pod.uid(), BTreeMap::new());
    if !pins.book.borrow().tracks(&uid) {
        return Ok(None);
    }
    let names = Vec::from_iter(
        scope
            .pod
            .all_containers()
            .map(|member| member.name().to_owned()),
    );
    pins.settle();
    names
        .iter()
        .find_map(|name| pins.book.borrow().lack(&uid, name))
        .map_or(Ok(()), Err)?;
    for name in &names {
        for (resource, ids) in held(scope, name).into_iter().filter(|_| is_first) {
            let among = pins
                .ledger
                .borrow()
                .candidate_devices(&uid, name, &resource);
            // An earlier try at the sandbox may have had devices allocated already.
            let chosen = match recall(scope, name, &resource)
                .await
                .map(|earlier| earlier.ids())
            {
                Some(allocated) if allocated == ids || allocated.is_subset(&among) => {
                    Some(allocated)
                }
                _ => {
                    pins.plugins
                        .preferred_allocation(&resource, among, ids.len())
                        .await
                }
            };
            if let Some(chosen) = chosen {
                pins.edit(|book| {
                    book.ledger
                        .use_preferred_devices(&uid, name, &resource, chosen)
                });
            }
        }
    }
    pins.edit(|book| book.attached.insert(uid.clone()));
    for (name, held) in names
        .iter()
        .map(|name| (name, held(scope, name)))
        .filter(|(_, held)| !held.is_empty())
    {
        for (resource, ids) in &held {
            allocate(scope, name, resource, ids).await?;
        }
        all.insert(name, held);
    }
    Ok((!all.is_empty()).then(|| json!(all).to_string()))
}

/// What a container needs in order to use its devices.
pub struct Fittings(Vec<ContainerAllocateResponse>);

impl Fittings {
    /// For each run, which is when plugins that want to reset their devices do so.
    pub async fn get(scope: &Scope, container: &str) -> Result<Self, String> {
        let (pins, uid) = (&scope.context.pins, scope.pod.uid());
        if pins.book.borrow().tracks(&uid) {
            pins.settle();
            pins.book
                .borrow()
                .lack(&uid, container)
                .map_or(Ok(()), Err)?;
        }
        let (held, mut all) = (held(scope, container), Vec::new());
        for (resource, ids) in &held {
            all.push(allocate(scope, container, resource, ids).await?);
            pins.plugins
                .pre_start(resource, ids)
                .await
                .map_err(|error| error.to_string())?;
        }
        Ok(Self(all))
    }

    pub fn variables(&self) -> BTreeMap<String, String> {
        self.0
            .iter()
            .flat_map(|fitting| fitting.envs.clone())
            .collect()
    }

    /// Adds all but the variables. Where two plugins name the same thing the first counts, and a
    /// volume counts over both.
    pub fn fit(self, config: &mut ContainerConfig) {
        let mut mounted: BTreeSet<_> = config
            .mounts
            .iter()
            .map(|mount| mount.container_path.clone())
            .collect();
        let (mut linked, mut named) = (BTreeSet::new(), BTreeSet::new());
        for ContainerAllocateResponse {
            mounts,
            devices: files,
            cdi_devices: cdi,
            annotations,
            ..
        } in self.0
        {
            config.mounts.extend(
                mounts
                    .into_iter()
                    .filter(|it| mounted.insert(it.container_path.clone()))
                    .map(|it| Mount {
                        container_path: it.container_path,
                        host_path: it.host_path,
                        readonly: it.read_only,
                        ..Mount::default()
                    }),
            );
            config.devices.extend(
                files
                    .into_iter()
                    .filter(|it| linked.insert(it.container_path.clone()))
                    .map(|it| Device {
                        container_path: it.container_path,
                        host_path: it.host_path,
                        permissions: it.permissions,
                    }),
            );
            let cdi = cdi.into_iter().filter(|it| named.insert(it.name.clone()));
            config
                .cdi_devices
                .extend(cdi.map(|it| CdiDevice { name: it.name }));
            for (key, value) in annotations {
                config.annotations.entry(key).or_insert(value);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use plimsoll_node_plugins::proto::device_plugin::{self, DeviceSpec};

    use super::*;

    #[test]
    fn what_two_plugins_both_name_is_added_once_and_hides_no_volume() {
        let mount = |inside: &str| device_plugin::Mount {
            container_path: inside.into(),
            host_path: "/plugin".into(),
            read_only: true,
        };
        let file = DeviceSpec {
            container_path: "/dev/control".into(),
            ..DeviceSpec::default()
        };
        let fitting = ContainerAllocateResponse {
            mounts: vec![mount("/driver"), mount("/data")],
            devices: vec![file],
            ..ContainerAllocateResponse::default()
        };
        let volume = Mount {
            container_path: "/data".into(),
            host_path: "/volume".into(),
            ..Mount::default()
        };
        let mut config = ContainerConfig {
            mounts: vec![volume],
            ..ContainerConfig::default()
        };
        Fittings(vec![fitting.clone(), fitting]).fit(&mut config);
        let mounts = Vec::from_iter(
            config
                .mounts
                .iter()
                .map(|it| (&*it.container_path, &*it.host_path)),
        );
        assert_eq!(
            (mounts, config.devices.len()),
            (vec![("/data", "/volume"), ("/driver", "/plugin")], 1)
        );
    }
}
