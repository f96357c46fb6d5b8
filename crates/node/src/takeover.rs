//! Whether the pods that kubelet left running can be taken over whole.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Pod;
use serde::Deserialize;

use crate::{Error, manifest::Manifest, paths::Paths, runtime::survey::Survey, spec::support, volumes::mounts};

/// What kubelet's device plugins offered and handed out.
#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Devices {
    pod_device_entries: Option<Vec<Assignment>>,
    pub registered_devices: Option<BTreeMap<String, serde::de::IgnoredAny>>,
}

#[derive(Deserialize)]
struct Assignment {
    #[serde(rename = "PodUID")]
    pod: String,
    #[serde(rename = "ResourceName")]
    resource: String,
}

impl Devices {
    pub fn read(paths: &Paths) -> Self {
        let read = || {
            let text = std::fs::read(paths.root.join("device-plugins/kubelet_internal_checkpoint")).ok()?;
            serde_json::from_slice::<serde_json::Value>(&text).ok().and_then(|all| Self::deserialize(&all["Data"]).ok())
        };
        read().unwrap_or_default()
    }
}

/// Refuses while one of kubelet's running pods uses something that we lack. The files on the node tell of the pods
/// whose spec isn't among `pods`.
pub fn check<'a>(paths: &Paths, survey: &Survey, pods: impl Iterator<Item = &'a Pod>) -> Result<(), Error> {
    let mut lacking: BTreeMap<_, _> = pods.map(|pod| (pod.uid(), support::lacking(pod))).collect();
    let devices = Devices::read(paths).pod_device_entries.unwrap_or_default();
    let mut reasons = Vec::new();
    for (uid, found) in survey.iter().filter(|(_, found)| found.foreign) {
        let mut uses = lacking.remove(uid).unwrap_or_default();
        if uses.is_empty() {
            uses.extend(
                mounts::foreign_kinds(&paths.pod(uid))
                    .iter()
                    .map(|kind| format!("a {} volume", kind.replace('~', "/"))),
            );
        }
        uses.extend(
            devices.iter().filter(|one| one.pod == uid.as_str()).map(|one| format!("the device {}", one.resource)),
        );
        if !uses.is_empty() {
            reasons.push(format!("  pod {}/{} uses {}", found.namespace, found.name, uses.join(", ")));
        }
    }
    reasons.sort();
    if reasons.is_empty() {
        return Ok(());
    }
    Err(Error::Refused(format!(
        "refusing to take over from kubelet, since running pods use what this agent lacks:\n{}\n\
         Start kubelet again and move these pods off the node first.",
        reasons.join("\n")
    )))
}
