//! The pods that the node's two sources ask for: the API server, and the static pod manifests. It
//! does no I/O.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use plimsoll_model::Uid;
use plimsoll_node_pod::{
    PodExt,
    annotations::{CONFIG_MIRROR, CONFIG_SEEN, CONFIG_SOURCE},
};

use crate::{
    pod::ApiStatus,
    statics::{
        StaticPods,
        mirrors::{MirrorPod, MirrorState},
    },
};

/// A pod as its source has it.
struct SourcePod {
    /// Without its status.
    pod: Arc<Pod>,
    /// `None` for a static pod. A pod from the offline cache has the status that was cached with
    /// it.
    api_status: Option<Arc<ApiStatus>>,
}

/// The pods of all sources, like kubelet's type of this name.
#[derive(Default)]
pub struct PodConfig {
    pods: HashMap<Uid, SourcePod>,
    statics: StaticPods,
    /// The mirror pods, by their own UID.
    mirrors: BTreeMap<Uid, (MirrorPod, Arc<ApiStatus>)>,
    /// Whether all the API's pods are known. Until then none of them is an orphan.
    is_api_listed: bool,
    /// The API's pods that can't be decoded. They stay as they are, and are no orphans.
    unreadable: HashSet<Uid>,
}

impl PodConfig {
    pub fn new(is_standalone: bool) -> Self {
        Self {
            is_api_listed: is_standalone,
            ..Self::default()
        }
    }

    pub fn pod(&self, uid: &Uid) -> Option<&Arc<Pod>> {
        self.pods.get(uid).map(|source| &source.pod)
    }

    pub fn uids(&self) -> impl Iterator<Item = &Uid> {
        self.pods.keys()
    }

    /// The status of the pod's own API object. A static pod has none.
    pub fn own_api_status(&self, uid: &Uid) -> Option<&Arc<ApiStatus>> {
        self.pods.get(uid)?.api_status.as_ref()
    }

    /// The status of the pod's own API object, or of a static pod's mirror.
    pub fn api_status(&self, uid: &Uid) -> Option<&Arc<ApiStatus>> {
        self.own_api_status(uid).or_else(|| {
            let pod = self.pod(uid)?;
            let mut mirrors = self.mirrors.values();
            let (_, status) =
                mirrors.find(|(mirror, _)| mirror.of == *uid && mirror.path == pod.api_path())?;
            Some(status)
        })
    }

    pub fn set_static_pods(&mut self, statics: StaticPods) {
        self.pods.retain(|_, source| !source.pod.is_static());
        for pod in &statics.pods {
            let source = SourcePod {
                pod: pod.clone(),
                api_status: None,
            };
            self.pods.insert(pod.uid(), source);
        }
        self.statics = statics;
    }

    /// Sets which of the API's pods can't be decoded, and returns the earlier set.
    pub fn replace_unreadable(&mut self, uids: HashSet<Uid>) -> HashSet<Uid> {
        std::mem::replace(&mut self.unreadable, uids)
    }

    /// Takes in a complete list of the API's pods.
    #[allow(clippy::vec_box, reason = "the watch decodes pods into boxes")]
    pub fn replace_api_pods(&mut self, pods: Vec<Box<Pod>>) {
        let listed: HashSet<_> = pods.iter().map(|pod| pod.uid()).collect();
        self.pods.retain(|uid, source| {
            source.pod.is_static() || listed.contains(uid) || self.unreadable.contains(uid)
        });
        self.mirrors.retain(|uid, _| self.unreadable.contains(uid));
        for mut pod in pods {
            self.update_api_pod(&mut pod);
        }
        self.is_api_listed = true;
    }

    /// Takes in a pod from the API. Returns its UID, or for a mirror pod that of its static pod.
    pub fn update_api_pod(&mut self, pod: &mut Pod) -> Uid {
        let uid = pod.uid();
        let api_status = ApiStatus::take_from(pod);
        if let Some(static_uid) = pod.annotation(CONFIG_MIRROR).map(Uid::new) {
            let mirror = MirrorPod {
                path: pod.api_path(),
                of: static_uid.clone(),
                deleting: pod.metadata.deletion_timestamp.is_some(),
            };
            self.mirrors.insert(uid, (mirror, api_status));
            return static_uid;
        }
        // The source is set here, so that no pod from the API can pose as a static one.
        let annotations = pod.metadata.annotations.get_or_insert_default();
        annotations.insert(CONFIG_SOURCE.into(), "api".into());
        let seen = self
            .pod(&uid)
            .and_then(|known| known.annotation(CONFIG_SEEN));
        let seen = seen.map_or_else(|| format!("{:.9}", Timestamp::now()), str::to_owned);
        annotations.insert(CONFIG_SEEN.into(), seen);
        let pod = match self.pod(&uid) {
            // Workers tell by the pointer that only the status has changed.
            Some(known) if **known == *pod => known.clone(),
            // Lists fresh from the decoder have spare capacity, which a clone doesn't keep.
            _ => Arc::new(pod.clone()),
        };
        let api_status = Some(api_status);
        self.pods.insert(uid.clone(), SourcePod { pod, api_status });
        uid
    }

    /// Forgets the API object with this UID. Returns its last version, unless it was a mirror pod.
    pub fn remove_api_pod(&mut self, uid: &Uid) -> Option<Arc<Pod>> {
        self.mirrors.remove(uid);
        self.pods.remove(uid).map(|source| source.pod)
    }

    pub fn is_api_listed(&self) -> bool {
        self.is_api_listed
    }

    pub fn are_all_sources_listed(&self) -> bool {
        self.is_api_listed && self.statics.listed
    }

    /// Whether a pod is really gone from its source. Only a source that has been read in full can
    /// say so.
    pub fn is_orphan(&self, uid: &Uid, is_static: bool) -> bool {
        let is_source_complete = if is_static {
            self.statics.complete
        } else {
            self.is_api_listed && !self.unreadable.contains(uid)
        };
        is_source_complete && !self.pods.contains_key(uid)
    }

    /// `is_stopping` tells whether a static pod that has lost its manifest still runs.
    pub fn mirror_state(&self, is_stopping: impl Fn(&Uid) -> bool) -> MirrorState {
        let mirrors = self
            .mirrors
            .iter()
            .map(|(uid, (mirror, _))| (uid.clone(), mirror.clone()));
        let static_uids = self.mirrors.values().map(|(mirror, _)| mirror.of.clone());
        MirrorState {
            statics: self.statics.clone(),
            mirrors: self.is_api_listed.then(|| mirrors.collect()),
            ending: static_uids.filter(is_stopping).collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_pod_is_no_orphan_while_its_source_is_unread_or_it_is_unreadable() {
        let mut config = PodConfig::new(false);
        config.replace_unreadable([Uid::new("odd")].into());
        assert!(!config.is_orphan(&Uid::new("deleted"), false));
        config.replace_api_pods(Vec::new());
        assert!(config.is_orphan(&Uid::new("deleted"), false));
        assert!(!config.is_orphan(&Uid::new("odd"), false));
        assert!(!config.is_orphan(&Uid::new("static"), true));
    }

    #[test]
    fn a_pod_keeps_the_time_at_which_it_was_first_seen() {
        let mut config = PodConfig::new(false);
        let mut seen = |label: &str| {
            let metadata = json!({
                "uid": "a", "labels": {"v": label}, "annotations": {CONFIG_SEEN: "forged"},
            });
            let uid =
                config.update_api_pod(&mut from_value(json!({"metadata": metadata})).unwrap());
            config
                .pod(&uid)
                .unwrap()
                .annotation(CONFIG_SEEN)
                .unwrap()
                .parse::<Timestamp>()
                .unwrap()
        };
        assert_eq!(seen("1"), seen("2"));
    }
}
