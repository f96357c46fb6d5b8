//! The fields of a pod's spec that the API's types lack, as when a newer API server sends them.
//!
//! Decoding drops such fields, so their paths go into an annotation on the agent's own copy of the
//! pod. They then stay with it in the offline cache and in the cache of static pods.

use k8s_openapi::api::core::v1::Pod;
use plimsoll_node_pod::{PodExt, annotations::UNKNOWN_FIELDS};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::scan::scan;

/// Decodes a pod from the API server, and records its unknown fields.
pub fn decode_pod(json: &[u8]) -> serde_json::Result<Box<Pod>> {
    let mut pod: Box<Pod> = serde_json::from_slice(json)?;
    record(&mut pod, json)?;
    Ok(pod)
}

/// Records in `pod` the unknown fields of the `json` that it was decoded from.
pub fn record(pod: &mut Pod, json: &[u8]) -> serde_json::Result<()> {
    #[derive(Deserialize)]
    struct WithSpec<'a> {
        #[serde(borrow)]
        spec: Option<&'a RawValue>,
    }
    let paths = match serde_json::from_slice::<WithSpec>(json)?.spec {
        Some(spec) => scan(spec.get().as_bytes())?.unknown,
        None => Vec::new(),
    };
    if !paths.is_empty() {
        let annotations = pod.metadata.annotations.get_or_insert_default();
        annotations.insert(UNKNOWN_FIELDS.into(), paths.join("\n"));
    } else if let Some(annotations) = &mut pod.metadata.annotations {
        annotations.remove(UNKNOWN_FIELDS);
    }
    Ok(())
}

/// The paths of the unknown fields that may be a protection or decide where data goes. What has one
/// doesn't start.
pub fn refused(pod: &Pod) -> impl Iterator<Item = &str> {
    paths(pod).filter(|path| is_refused(path))
}

/// The paths of the other unknown fields. The pod runs without them, and gets a warning.
pub fn ignored(pod: &Pod) -> impl Iterator<Item = &str> {
    paths(pod).filter(|path| !is_refused(path))
}

fn paths(pod: &Pod) -> impl Iterator<Item = &str> {
    pod.annotation(UNKNOWN_FIELDS).unwrap_or_default().lines()
}

fn is_refused(path: &str) -> bool {
    [".securityContext.", ".volumes[", ".volumeMounts["]
        .iter()
        .any(|part| path.contains(part))
}
