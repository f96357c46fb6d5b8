//! The watched objects, the tokens and the certificates that one pod's volumes are made from.

use std::{collections::HashMap, sync::Arc};

use futures::FutureExt;
use k8s_openapi::api::core::v1::{Pod, PodCertificateProjection};
use plimsoll_node_objects::{
    CredentialBundle, ObjectKey, PodCertificate, PodCertificateError, PodTurn, WatchedObject,
};
use plimsoll_node_pod::PodEvents;

use crate::{host::VolumeHost, tokens::PodTokens};

/// Holds a pod's sources for as long as its volumes are kept current. Dropping it ends the watches
/// that no other pod shares.
pub struct PodSources {
    host: Arc<VolumeHost>,
    objects: HashMap<ObjectKey, WatchedObject>,
    /// By the volume's name, and the index of the part in the volume.
    certificates: HashMap<(String, usize), PodCertificate>,
    turn: PodTurn,
    pub tokens: PodTokens,
}

impl PodSources {
    pub fn new(host: &Arc<VolumeHost>) -> Self {
        Self {
            host: host.clone(),
            certificates: HashMap::new(),
            turn: PodTurn::default(),
            objects: HashMap::new(),
            tokens: PodTokens::new(host.client.clone(), host.offline_cache.clone()),
        }
    }

    /// Returns a ConfigMap, a Secret or trust bundles, and watches it from then on.
    pub fn object(&mut self, key: ObjectKey) -> &mut WatchedObject {
        self.objects
            .entry(key)
            .or_insert_with_key(|key| self.host.objects.watch(key.clone()))
    }

    /// Starts to get and refresh a certificate, unless that is under way.
    pub fn start_certificate(
        &mut self,
        pod: &Arc<Pod>,
        volume: &str,
        part: usize,
        projection: &PodCertificateProjection,
    ) {
        let host = &self.host;
        let entry = self.certificates.entry((volume.into(), part));
        entry.or_insert_with(|| {
            let events = PodEvents::new(&host.recorder, pod);
            PodCertificate::start(
                host.client.as_ref(),
                &host.node_name,
                events,
                projection,
                &self.turn,
            )
        });
    }

    /// Returns the latest certificate that [`Self::start_certificate`] has got.
    pub async fn certificate(
        &mut self,
        volume: &str,
        part: usize,
    ) -> Result<Arc<CredentialBundle>, PodCertificateError> {
        let started = self.certificates.get_mut(&(volume.into(), part));
        started.ok_or(PodCertificateError::Pending)?.get().await
    }

    /// Waits until one of the objects or certificates differs from what was last read.
    pub async fn object_changed(&mut self) {
        let objects = self.objects.values_mut().map(|it| it.changed().boxed());
        let certificates = self.certificates.values_mut();
        let changes = Vec::from_iter(objects.chain(certificates.map(|it| it.changed().boxed())));
        if changes.is_empty() {
            return std::future::pending().await;
        }
        futures::future::select_all(changes).await;
    }
}
