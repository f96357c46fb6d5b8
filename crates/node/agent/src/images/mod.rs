//! Pulls containers' images, and removes the images that nothing uses.
//!
//! The node has one [`ImageManager`].
//!
//! - `pull.rs` makes sure that a container's image is present, with the registry credentials that
//!   `credentials.rs` finds. Some come from the programs that `providers/` runs.
//! - `verification/` decides whether a pod may use an image that another pod pulled.
//! - `gc.rs` removes unused images, in the order that `usage.rs` works out.

#![deny(clippy::indexing_slicing)]
#![cfg_attr(not(test), deny(clippy::arithmetic_side_effects))]

mod credential;
mod credentials;
mod docker_config;
mod gc;
mod keyring;
mod providers;
mod pull;
mod reference;
mod usage;
mod verification;

use std::sync::{Arc, Mutex};

use plimsoll_api::Client;
use plimsoll_base::lock;
use plimsoll_cri::{RuntimeClient, v1::Image};
use plimsoll_node_config::NodeSettings;
use plimsoll_node_objects::ObjectManager;
use plimsoll_node_pod::{NodeEvents, Paths};
use tokio::{
    sync::{Notify, OnceCell},
    time::Instant,
};

use self::{
    credentials::CredentialFinder, providers::Provider, pull::PullQueue, usage::ImageRecords,
    verification::PullRecords,
};
pub use self::{
    pull::ERR_IMAGE_PULL,
    reference::{ImageReference, InvalidReference},
};

/// Pulls images, keeps track of their use, and collects the unused ones.
pub struct ImageManager {
    settings: Arc<NodeSettings>,
    paths: Paths,
    runtime: RuntimeClient,
    events: NodeEvents,
    credentials: CredentialFinder,
    queue: PullQueue,
    records: Mutex<ImageRecords>,
    pull_records: OnceCell<Arc<PullRecords>>,
    changed: Notify,
}

impl ImageManager {
    pub fn new(
        settings: Arc<NodeSettings>,
        paths: &Paths,
        runtime: RuntimeClient,
        client: Option<&Client>,
        objects: ObjectManager,
        events: NodeEvents,
    ) -> Self {
        let providers = settings.credential_providers.iter();
        let providers = providers.map(|config| Provider::new(config.clone(), client.cloned()));
        Self {
            credentials: CredentialFinder::new(objects, paths.root.clone(), providers.collect()),
            paths: paths.clone(),
            pull_records: OnceCell::new(),
            queue: PullQueue::new(&settings),
            records: Mutex::default(),
            changed: Notify::new(),
            settings,
            runtime,
            events,
        }
    }

    /// Lists all the node's images. An image's age counts from the first list that has it.
    pub async fn list(&self) -> Result<Vec<Image>, plimsoll_cri::Error> {
        let requested_at = Instant::now();
        let images = self.runtime.list_images().await?;
        lock(&self.records).record_list(&images, requested_at, Instant::now());
        Ok(images)
    }

    /// Waits until an image has been added or removed. It wakes only one caller, which is the task
    /// that lists the images in the Node's status.
    pub async fn changed(&self) {
        self.changed.notified().await;
    }
}
