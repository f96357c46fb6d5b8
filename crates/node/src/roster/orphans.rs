//! Removes what is left of pods that no source wants. Each gets a worker like any other pod, with only a name to go by.

use std::{collections::HashSet, sync::Arc};

use k8s_openapi::{
    api::core::v1::{Pod, PodSpec},
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use plimsoll_model::Uid;

use super::Roster;
use crate::{
    files,
    manifest::SOURCE,
    pod::Desired,
    runtime::survey::{Found, Survey},
};

impl Roster {
    pub(super) fn remove_orphans(&mut self, survey: &Survey) {
        for (uid, found) in survey {
            // Only a source that has been read in full can say that a pod is no longer in it.
            if if found.is_static { self.statics.complete } else { self.listed } {
                self.remove_orphan(uid, found);
            }
        }
    }

    /// Assigns every pod, and deals with what an earlier agent left in the runtime and on disk.
    pub(super) async fn settle(&mut self) {
        // Orphans come first, so that a static pod's new version waits for its old one to end.
        let inherited = std::mem::take(&mut self.inherited);
        self.remove_orphans(&inherited);
        self.inherited = inherited;
        self.assign_all().await;
        if !self.listed {
            return;
        }
        let inherited = std::mem::take(&mut self.inherited);
        if std::mem::replace(&mut self.swept, true) {
            return;
        }
        let paths = &self.context.paths;
        let logs =
            files::names(&paths.pod_logs).into_iter().filter_map(|name| name.splitn(3, '_').nth(2).map(Uid::new));
        let cgroups = self.context.cgroups.iter().flat_map(|cgroups| cgroups.pods()).map(|(_, uid)| uid);
        let left: HashSet<_> =
            files::names(&paths.pods()).into_iter().map(Uid::new).chain(logs).chain(cgroups).collect();
        for uid in left.iter().filter(|uid| uid.is_plain() && !inherited.contains_key(uid)) {
            self.remove_orphan(uid, &Found::default());
        }
    }

    fn remove_orphan(&mut self, uid: &Uid, found: &Found) {
        if self.workers.contains_key(uid) || self.wanted.contains_key(uid) {
            return;
        }
        tracing::info!("removing what is left of the pod {}/{} ({uid})", found.namespace, found.name);
        let metadata = ObjectMeta {
            uid: Some(uid.to_string()),
            name: Some(found.name.clone()),
            namespace: Some(found.namespace.clone()),
            annotations: found.is_static.then(|| [(SOURCE.into(), "file".into())].into()),
            ..ObjectMeta::default()
        };
        // Only force removes a pod from the API while it runs. A static pod, such as etcd, gets the usual time.
        let spec = PodSpec { termination_grace_period_seconds: (!found.is_static).then_some(0), ..PodSpec::default() };
        let pod = Arc::new(Pod { metadata, spec: Some(spec), status: None });
        self.spawn(uid, Desired { pod, removed: true, ..Desired::default() }, Some(Default::default()));
    }
}
