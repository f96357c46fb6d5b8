//! Has device plugins make a pod's devices ready: before its sandbox, where network plugins look
//! for them, and before each container.

use std::{
    collections::{BTreeMap, BTreeSet},
    pin::pin,
    time::Duration,
};

use plimsoll_base::files;
use plimsoll_base::task::blocking;
use plimsoll_cri::v1::{CdiDevice, ContainerConfig, Device, Mount};
use plimsoll_model::Uid;
use plimsoll_node_plugins::{DeviceAllocation, proto::device_plugin::ContainerAllocateResponse};
use plimsoll_node_pod::{PodEvents, PodExt};
use serde_json::json;

use super::{
    error::{ResourceError, WAITING_FOR_RESOURCES},
    kubelet_checkpoint::{DeviceCheckpoint, DeviceIds},
    manager::ResourceManager,
};

/// A call to `Allocate` that takes this long gets an event.
const SLOW_ALLOCATE: Duration = Duration::from_secs(30);

impl ResourceManager {
    /// Fixes which devices the pod that `events` is about has, and returns the annotation that
    /// records them on its sandbox. Before its first sandbox, plugins may state their preference.
    pub async fn attach_devices(
        &self,
        events: &PodEvents,
        is_first_sandbox: bool,
    ) -> Result<Option<String>, ResourceError> {
        let uid = events.pod().uid();
        if !self.state.borrow().should_track(&uid) {
            return Ok(None);
        }
        let containers = Vec::from_iter(events.pod().container_names());
        self.reallocate();
        for container in &containers {
            self.state.borrow().check_allocated(&uid, container)?;
        }
        if is_first_sandbox {
            for container in &containers {
                self.use_preferred_devices(&uid, container).await;
            }
        }
        self.update(|state| state.attached.insert(uid.clone()));

        let mut by_container = BTreeMap::new();
        for container in containers {
            let devices = self.devices_of(&uid, container);
            for (resource, ids) in &devices {
                self.allocate(events, container, resource, ids).await?;
            }
            if !devices.is_empty() {
                by_container.insert(container, devices);
            }
        }
        Ok((!by_container.is_empty()).then(|| json!(by_container).to_string()))
    }

    /// Makes a container's devices ready for one run. Plugins that reset their devices do so now.
    pub async fn prepare_devices(
        &self,
        events: &PodEvents,
        container: &str,
    ) -> Result<ContainerDevices, ResourceError> {
        let uid = events.pod().uid();
        if self.state.borrow().should_track(&uid) {
            self.reallocate();
            self.state.borrow().check_allocated(&uid, container)?;
        }
        let mut responses = Vec::new();
        for (resource, ids) in &self.devices_of(&uid, container) {
            responses.push(self.allocate(events, container, resource, ids).await?);
            self.plugins.pre_start(resource, ids).await?;
        }
        Ok(ContainerDevices(responses))
    }

    fn devices_of(&self, uid: &Uid, container: &str) -> DeviceIds {
        let allocations = self.allocations.borrow();
        let allocation = allocations.container(uid, container);
        allocation
            .map(|allocation| allocation.devices.clone())
            .unwrap_or_default()
    }

    /// Exchanges the container's devices for those that their plugins prefer.
    async fn use_preferred_devices(&self, uid: &Uid, container: &str) {
        for (resource, ids) in self.devices_of(uid, container) {
            let candidates = self
                .allocations
                .borrow()
                .candidate_devices(uid, container, &resource);
            // An earlier try at the sandbox may have had devices allocated already.
            let earlier = self.earlier_allocation(uid, container, &resource).await;
            let preferred = match earlier.map(|earlier| earlier.ids()) {
                Some(earlier) if earlier == ids || earlier.is_subset(&candidates) => Some(earlier),
                _ => {
                    self.plugins
                        .preferred_allocation(&resource, candidates, ids.len())
                        .await
                }
            };
            if let Some(preferred) = preferred {
                self.update(|state| {
                    state
                        .allocations
                        .use_preferred_devices(uid, container, &resource, preferred)
                });
            }
        }
    }

    /// What the plugin told this agent, an earlier one or kubelet about the container's devices.
    async fn earlier_allocation(
        &self,
        uid: &Uid,
        container: &str,
        resource: &str,
    ) -> Option<DeviceAllocation> {
        let file = self.paths.device_allocation(uid, container, resource);
        let uid = uid.clone();
        let container = container.to_owned();
        let resource = resource.to_owned();
        let read = move || {
            let own = std::fs::read(file)
                .ok()
                .and_then(|bytes| DeviceAllocation::from_bytes(&bytes));
            own.or_else(|| DeviceCheckpoint::read().allocation(&uid, &container, &resource))
        };
        blocking(read).await
    }

    /// Calls the plugin's `Allocate` only once for a container and its devices, as kubelet does.
    /// Some plugins fail a second call.
    async fn allocate(
        &self,
        events: &PodEvents,
        container: &str,
        resource: &str,
        ids: &BTreeSet<String>,
    ) -> Result<ContainerAllocateResponse, ResourceError> {
        let uid = events.pod().uid();
        let earlier = self.earlier_allocation(&uid, container, resource).await;
        if let Some(response) = earlier.and_then(|earlier| earlier.response_for(ids)) {
            return Ok(response);
        }
        let mut call = pin!(self.plugins.allocate(resource, ids));
        let response = match tokio::time::timeout(SLOW_ALLOCATE, &mut call).await {
            Ok(response) => response?,
            Err(_) => {
                let waited = SLOW_ALLOCATE.as_secs();
                let message =
                    format!("The device plugin for {resource} has not answered in {waited} s");
                events.warning(WAITING_FOR_RESOURCES, message);
                call.await?
            }
        };
        let file = self.paths.device_allocation(&uid, container, resource);
        let bytes = DeviceAllocation::new(ids, &response).to_bytes();
        if let Err(error) = blocking(move || files::replace_private(&file, &bytes)).await {
            let pod = events.pod().full_name();
            tracing::warn!(
                "pod {pod}: can't keep what the plugin for {resource} answered: {error}"
            );
        }
        Ok(response)
    }
}

/// What a container needs in order to use its devices: one plugin's response for each resource.
pub struct ContainerDevices(Vec<ContainerAllocateResponse>);

impl ContainerDevices {
    pub fn variables(&self) -> BTreeMap<String, String> {
        self.0
            .iter()
            .flat_map(|response| response.envs.clone())
            .collect()
    }

    /// Adds all but the variables to `config`. Where two plugins name the same thing, the first
    /// counts. A volume counts over both.
    pub fn apply_to(self, config: &mut ContainerConfig) {
        let mut mount_paths: BTreeSet<_> = config
            .mounts
            .iter()
            .map(|mount| mount.container_path.clone())
            .collect();
        let mut device_paths = BTreeSet::new();
        let mut cdi_names = BTreeSet::new();
        for response in self.0 {
            for mount in response.mounts {
                if mount_paths.insert(mount.container_path.clone()) {
                    config.mounts.push(Mount {
                        container_path: mount.container_path,
                        host_path: mount.host_path,
                        readonly: mount.read_only,
                        ..Mount::default()
                    });
                }
            }
            for device in response.devices {
                if device_paths.insert(device.container_path.clone()) {
                    config.devices.push(Device {
                        container_path: device.container_path,
                        host_path: device.host_path,
                        permissions: device.permissions,
                    });
                }
            }
            for device in response.cdi_devices {
                if cdi_names.insert(device.name.clone()) {
                    config.cdi_devices.push(CdiDevice { name: device.name });
                }
            }
            for (key, value) in response.annotations {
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
        let mount = |path: &str| device_plugin::Mount {
            container_path: path.into(),
            host_path: "/plugin".into(),
            read_only: true,
        };
        let device = DeviceSpec {
            container_path: "/dev/control".into(),
            ..DeviceSpec::default()
        };
        let response = ContainerAllocateResponse {
            mounts: vec![mount("/driver"), mount("/data")],
            devices: vec![device],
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
        ContainerDevices(vec![response.clone(), response]).apply_to(&mut config);
        let mounts = config
            .mounts
            .iter()
            .map(|mount| (&*mount.container_path, &*mount.host_path));
        assert_eq!(
            Vec::from_iter(mounts),
            [("/data", "/volume"), ("/driver", "/plugin")]
        );
        assert_eq!(config.devices.len(), 1);
    }
}
