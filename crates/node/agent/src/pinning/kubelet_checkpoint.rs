//! Reads the checkpoint of kubelet's device manager. After a take-over it is the only record of
//! which devices kubelet's containers have.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
};

use k8s_openapi::ByteString;
use plimsoll_model::Uid;
use plimsoll_node_plugins::DeviceAllocation;
use plimsoll_node_pod::DEVICE_PLUGINS_DIR;
use serde::{Deserialize, de::IgnoredAny};

/// The IDs of one container's devices, by resource.
pub type DeviceIds = BTreeMap<String, BTreeSet<String>>;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct CheckpointFile {
    data: DeviceCheckpoint,
}

/// What device plugins offered to kubelet, and what it allocated.
#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct DeviceCheckpoint {
    pod_device_entries: Option<Vec<PodDevicesEntry>>,
    registered_devices: Option<BTreeMap<String, IgnoredAny>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct PodDevicesEntry {
    #[serde(rename = "PodUID")]
    pod_uid: String,
    container_name: String,
    resource_name: String,
    #[serde(rename = "DeviceIDs")]
    ids_by_numa_node: BTreeMap<String, Vec<String>>,
    /// The plugin's response to `Allocate`, as a protocol buffer.
    alloc_resp: Option<ByteString>,
}

impl PodDevicesEntry {
    fn ids(&self) -> BTreeSet<String> {
        self.ids_by_numa_node.values().flatten().cloned().collect()
    }
}

impl DeviceCheckpoint {
    /// A checkpoint that is missing or unreadable counts as empty.
    pub fn read() -> Self {
        let path = Path::new(DEVICE_PLUGINS_DIR).join("kubelet_internal_checkpoint");
        let bytes = fs::read(path).unwrap_or_default();
        serde_json::from_slice::<CheckpointFile>(&bytes)
            .map(|file| file.data)
            .unwrap_or_default()
    }

    /// The names of the resources that plugins offered.
    pub fn resources(self) -> impl Iterator<Item = String> {
        self.registered_devices.unwrap_or_default().into_keys()
    }

    pub fn allocation(
        &self,
        pod: &Uid,
        container: &str,
        resource: &str,
    ) -> Option<DeviceAllocation> {
        let entry = self
            .entries_of(pod)
            .find(|entry| entry.container_name == container && entry.resource_name == resource)?;
        let response = entry.alloc_resp.clone().unwrap_or_default();
        Some(DeviceAllocation::with_encoded_response(
            &entry.ids(),
            response.0,
        ))
    }

    /// The pod's devices, by container.
    pub fn devices_of(&self, pod: &Uid) -> BTreeMap<String, DeviceIds> {
        let mut all = BTreeMap::<_, DeviceIds>::new();
        for entry in self.entries_of(pod) {
            let devices = all.entry(entry.container_name.clone()).or_default();
            devices.insert(entry.resource_name.clone(), entry.ids());
        }
        all
    }

    fn entries_of(&self, pod: &Uid) -> impl Iterator<Item = &PodDevicesEntry> {
        let entries = self.pod_device_entries.iter().flatten();
        entries.filter(move |entry| entry.pod_uid == pod.as_str())
    }
}
