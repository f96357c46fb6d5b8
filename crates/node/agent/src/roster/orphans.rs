//! Removes what is left of pods that no source wants. Each gets a worker like any other pod, with
//! only a name to go by.

use std::{collections::HashSet, sync::Arc};

use k8s_openapi::{
    api::core::v1::{Pod, PodSpec},
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use plimsoll_model::Uid;
use plimsoll_node_pod::annotations::CONFIG_SOURCE;

use super::Roster;
use crate::{
    pod::Desired,
    runtime::survey::{self, Found, Survey},
    statics::StaticPods,
};

/// How much is known of where pods come from.
struct Sources<'a> {
    listed: bool,
    unreadable: &'a HashSet<Uid>,
    statics: &'a StaticPods,
}

impl Sources<'_> {
    /// Whether a pod that no source shows is really gone. Only a source that has been read in full
    /// can say so.
    fn disown(&self, uid: &Uid, found: &Found) -> bool {
        if found.is_static {
            self.statics.complete
        } else {
            self.listed && !self.unreadable.contains(uid)
        }
    }
}

pub(super) fn identity(uid: &Uid, namespace: &str, name: &str) -> ObjectMeta {
    ObjectMeta {
        uid: Some(uid.to_string()),
        name: Some(name.into()),
        namespace: Some(namespace.into()),
        ..ObjectMeta::default()
    }
}

impl Roster {
    pub(super) fn remove_orphans(&mut self, survey: &Survey) {
        for (uid, found) in survey {
            if self.sources().disown(uid, found) {
                self.remove_orphan(uid, found);
            }
        }
    }

    fn sources(&self) -> Sources<'_> {
        Sources {
            listed: self.listed,
            unreadable: &self.unreadable,
            statics: &self.statics,
        }
    }

    /// Assigns every pod, and deals with what an earlier agent left in the runtime and on disk.
    pub(super) async fn settle(&mut self) {
        // Orphans come first, so that a static pod's new version waits for its old one to end.
        let inherited = std::mem::take(&mut self.inherited);
        self.remove_orphans(&inherited);
        self.inherited = inherited;
        self.assign_all().await;
        self.sweep();
        if self.listed {
            self.inherited = Survey::new();
        }
    }

    /// Removes, once, the files and cgroups of pods that the runtime no longer has.
    pub(super) fn sweep(&mut self) {
        // Files don't tell which source their pod came from, so both must have been read.
        if !self.listed || !self.statics.listed || std::mem::replace(&mut self.swept, true) {
            return;
        }
        for uid in &survey::pods_with_traces(&self.context) {
            if !self.found_at_start.contains(uid) && self.sources().disown(uid, &Found::default()) {
                self.remove_orphan(uid, &Found::default());
            }
        }
        self.found_at_start = HashSet::new();
    }

    fn remove_orphan(&mut self, uid: &Uid, found: &Found) {
        if self.workers.contains_key(uid) || self.wanted.contains_key(uid) {
            return;
        }
        tracing::info!(
            "removing what is left of the pod {}/{} ({uid})",
            found.namespace,
            found.name
        );
        let metadata = ObjectMeta {
            annotations: found
                .is_static
                .then(|| [(CONFIG_SOURCE.into(), "file".into())].into()),
            ..identity(uid, &found.namespace, &found.name)
        };
        // Only force removes a pod from the API while it runs. A static pod, such as etcd, gets the
        // usual time.
        let spec = PodSpec {
            termination_grace_period_seconds: (!found.is_static).then_some(0),
            ..PodSpec::default()
        };
        let pod = Arc::new(Pod {
            metadata,
            spec: Some(spec),
            status: None,
        });
        self.spawn(
            uid,
            Desired {
                pod,
                removed: true,
                ..Desired::default()
            },
            Some(Default::default()),
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pod_is_no_orphan_while_its_source_is_unread_or_it_is_unreadable() {
        let (unreadable, statics) = (HashSet::from([Uid::new("odd")]), StaticPods::default());
        let disown = |listed, uid: &str, is_static| {
            let sources = Sources {
                listed,
                unreadable: &unreadable,
                statics: &statics,
            };
            sources.disown(
                &Uid::new(uid),
                &Found {
                    is_static,
                    ..Found::default()
                },
            )
        };
        assert!(disown(true, "deleted", false));
        assert!(!disown(true, "odd", false));
        assert!(!disown(false, "deleted", false));
        assert!(!disown(true, "static", true));
    }
}
