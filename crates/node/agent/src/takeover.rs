//! Whether the pods that kubelet left running can be taken over whole.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use k8s_openapi::{ByteString, api::core::v1::Pod};
use plimsoll_model::Uid;
use plimsoll_node_plugins::DeviceAllocation;
use plimsoll_node_pod::{DEVICE_PLUGINS_DIR, Paths, PodExt};
use serde::Deserialize;

use crate::{Error, runtime::survey::Survey, spec::support};

/// What kubelet's device plugins offered and handed out. Its containers don't tell.
#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Devices {
    pod_device_entries: Option<Vec<Assignment>>,
    registered_devices: Option<BTreeMap<String, serde::de::IgnoredAny>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Assignment {
    #[serde(rename = "PodUID")]
    pod: String,
    container_name: String,
    resource_name: String,
    /// By NUMA node.
    #[serde(rename = "DeviceIDs")]
    ids: BTreeMap<String, Vec<String>>,
    /// What the plugin answered.
    alloc_resp: Option<ByteString>,
}

impl Assignment {
    fn ids(&self) -> BTreeSet<String> {
        self.ids.values().flatten().cloned().collect()
    }
}

impl Devices {
    pub fn read() -> Self {
        let read = || {
            let text =
                std::fs::read(Path::new(DEVICE_PLUGINS_DIR).join("kubelet_internal_checkpoint"))
                    .ok()?;
            serde_json::from_slice::<serde_json::Value>(&text)
                .ok()
                .and_then(|all| Self::deserialize(&all["Data"]).ok())
        };
        read().unwrap_or_default()
    }

    pub fn resources(self) -> impl Iterator<Item = String> {
        self.registered_devices.unwrap_or_default().into_keys()
    }

    pub fn allocation(
        self,
        pod: &Uid,
        container: &str,
        resource: &str,
    ) -> Option<DeviceAllocation> {
        let mut all = self.pod_device_entries?.into_iter();
        let own = all.find(|it| {
            (&*it.pod, &*it.container_name, &*it.resource_name)
                == (pod.as_str(), container, resource)
        })?;
        Some(DeviceAllocation::with_encoded_response(
            &own.ids(),
            own.alloc_resp.unwrap_or_default().0,
        ))
    }

    /// By container, and then by resource.
    pub fn of(&self, pod: &Uid) -> BTreeMap<String, BTreeMap<String, BTreeSet<String>>> {
        let mut all = BTreeMap::<_, BTreeMap<_, _>>::new();
        for it in self
            .pod_device_entries
            .iter()
            .flatten()
            .filter(|it| it.pod == pod.as_str())
        {
            all.entry(it.container_name.clone())
                .or_default()
                .insert(it.resource_name.clone(), it.ids());
        }
        all
    }
}

/// Refuses while one of kubelet's running pods uses something that we lack. The files on the node
/// tell of the pods whose spec isn't among `pods`.
pub fn check<'a>(
    paths: &Paths,
    survey: &Survey,
    pods: impl Iterator<Item = &'a Pod>,
) -> Result<(), Error> {
    let mut lacking: BTreeMap<_, _> = pods
        .map(|pod| (pod.uid(), support::unsupported_fields(pod)))
        .collect();
    let mut reasons = Vec::new();
    for (uid, found) in survey.iter().filter(|(_, found)| found.foreign) {
        let mut uses = lacking.remove(uid).unwrap_or_default();
        // No source of ours has such a pod, so it would be removed as an orphan.
        uses.extend(
            found
                .from_url
                .then(|| "a manifest from staticPodURL".into()),
        );
        if uses.is_empty() {
            uses.extend(
                plimsoll_node_volumes::unsupported_kinds(&paths.pod_dir(uid))
                    .iter()
                    .map(|kind| format!("a {} volume", kind.replace('~', "/"))),
            );
        }
        if !uses.is_empty() {
            reasons.push(format!(
                "  pod {}/{} uses {}",
                found.namespace,
                found.name,
                uses.join(", ")
            ));
        }
    }
    reasons.sort();
    if reasons.is_empty() {
        return Ok(());
    }
    Err(Error::Refused(format!(
        "refusing to take over from kubelet, since running pods use what this agent \
         lacks:\n{}\nStart kubelet again and move these pods off the node first.",
        reasons.join("\n")
    )))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::runtime::survey::Found;

    #[test]
    fn a_running_pod_from_a_url_stops_the_takeover() {
        let paths = Paths {
            root: "/nonexistent".into(),
            pod_logs: "/nonexistent".into(),
        };
        let found = Found {
            foreign: true,
            from_url: true,
            ..Found::default()
        };
        let refusal = check(&paths, &[(Uid::new("a"), found)].into(), [].into_iter()).unwrap_err();
        assert!(refusal.to_string().contains("staticPodURL"), "{refusal}");
    }
}
