//! Makes sure that a container's image is on the node, as its `imagePullPolicy` says.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, Weak},
    time::Duration,
};

use k8s_openapi::api::core::v1::Container;
use plimsoll_base::{Limiter, lock};
use plimsoll_cri::{
    Code, RuntimeClient,
    v1::{Image, ImageSpec, PodSandboxConfig, PullImageRequest},
};
use plimsoll_node_config::NodeSettings;
use plimsoll_node_pod::PodEvents;
use tokio::{sync::Semaphore, time::Instant};

use super::{
    ImageManager, ImageReference, InvalidReference,
    credential::{Credential, Owner},
    credentials::PodCredentials,
    verification::{NamedImage, PullGuard},
};

/// The reason in a container's waiting state after a pull has failed.
pub const ERR_IMAGE_PULL: &str = "ErrImagePull";

/// Why a container has no image. It displays as the message of the container's waiting state.
#[derive(Debug, thiserror::Error)]
pub enum ImageError {
    #[error(
        "Failed to apply default image tag {image:?}: couldn't parse image name {image:?}: {source}"
    )]
    InvalidName {
        image: String,
        source: InvalidReference,
    },
    #[error("Failed to inspect image {image:?}: {source}")]
    Inspect {
        image: String,
        source: plimsoll_cri::Error,
    },
    #[error("Container image {image:?} is not present with pull policy of Never")]
    NeverPull { image: String },
    #[error("{}", if .0.code() == Code::Unknown { .0.to_string() } else { .0.with_code() })]
    Pull(plimsoll_cri::Error),
    #[error("it was removed straight after the pull")]
    RemovedAfterPull,
    #[error("can't record the pull, which keeps the image from other pods: {0}")]
    Unrecorded(std::io::Error),
}

impl ImageError {
    /// Returns the reason for the container's waiting state.
    pub fn reason(&self) -> &'static str {
        match self {
            Self::InvalidName { .. } => "InvalidImageName",
            Self::Inspect { .. } => "ImageInspectError",
            Self::NeverPull { .. } => "ErrImageNeverPull",
            Self::Pull(_) | Self::RemovedAfterPull | Self::Unrecorded(_) => ERR_IMAGE_PULL,
        }
    }

    /// Records the events that kubelet's users expect for this error.
    fn record(&self, image: &str, events: &PodEvents) {
        match self {
            Self::InvalidName { .. } => events.warning("InspectFailed", self.to_string()),
            Self::Inspect { .. } => {}
            Self::NeverPull { .. } => events.warning(self.reason(), self.to_string()),
            Self::Pull(_) | Self::RemovedAfterPull | Self::Unrecorded(_) => {
                events.warning("Failed", format!("Failed to pull image {image:?}: {self}"));
            }
        }
        events.warning("Failed", format!("Error: {}", self.reason()));
    }
}

/// Limits how many pulls run at once, and how fast they start.
pub(super) struct PullQueue {
    parallel_pulls: Semaphore,
    rate: Limiter,
    /// Pods that want the same image wait for each other, so that it is downloaded once.
    image_locks: Mutex<HashMap<String, Weak<tokio::sync::Mutex<()>>>>,
}

impl PullQueue {
    pub(super) fn new(settings: &NodeSettings) -> Self {
        let max_parallel = if settings.serialize_image_pulls {
            Some(1)
        } else {
            settings.max_parallel_image_pulls
        };
        Self {
            parallel_pulls: Semaphore::new(max_parallel.unwrap_or(Semaphore::MAX_PERMITS)),
            rate: Limiter::new(settings.registry_pull_qps.into(), settings.registry_burst),
            image_locks: Mutex::default(),
        }
    }

    fn image_lock(&self, name: &str) -> Arc<tokio::sync::Mutex<()>> {
        let mut locks = lock(&self.image_locks);
        locks.retain(|_, image_lock| image_lock.strong_count() > 0);
        let image_lock = locks.get(name).and_then(Weak::upgrade).unwrap_or_default();
        locks.insert(name.into(), Arc::downgrade(&image_lock));
        image_lock
    }
}

impl ImageManager {
    /// Returns the container's image, after pulling it if its policy says so.
    ///
    /// `events` is the container's recorder. `runtime` is the client for calls on its behalf, which
    /// reports a call that hangs.
    pub async fn ensure(
        &self,
        container: &Container,
        sandbox: &PodSandboxConfig,
        events: &PodEvents,
        runtime: &RuntimeClient,
    ) -> Result<Image, ImageError> {
        let name = container.image.as_deref().unwrap_or_default();
        let result = async {
            let reference = ImageReference::parse(name).map_err(|source| {
                let image = name.into();
                ImageError::InvalidName { image, source }
            })?;
            let policy = container.image_pull_policy.as_deref();
            let request = ImageRequest {
                manager: self,
                name,
                policy: policy.unwrap_or(reference.default_pull_policy()),
                reference: &reference,
                credentials: self.credentials.for_pod(&reference, events),
                sandbox,
                events,
                runtime,
            };
            request.ensure().await
        };
        result.await.inspect_err(|error| error.record(name, events))
    }
}

/// One container's need for its image.
struct ImageRequest<'a> {
    manager: &'a ImageManager,
    /// The image as the pod's spec names it.
    name: &'a str,
    reference: &'a ImageReference,
    credentials: PodCredentials<'a>,
    policy: &'a str,
    sandbox: &'a PodSandboxConfig,
    events: &'a PodEvents,
    runtime: &'a RuntimeClient,
}

impl ImageRequest<'_> {
    async fn ensure(&self) -> Result<Image, ImageError> {
        let name = self.name;
        if let Some(image) = self.local_image().await? {
            let message = format!("Container image {name:?} already present on machine");
            self.events.normal("Pulled", message);
            return Ok(image);
        }
        // An image that the pod may not use gets the same message, which hides that it is here.
        if self.policy == "Never" {
            return Err(ImageError::NeverPull { image: name.into() });
        }

        self.events
            .normal("Pulling", format!("Pulling image {name:?}"));
        // This comes before the lock, so that a pod whose pull secrets are slow delays no other
        // pod.
        let credentials = self.credentials.for_pull().await;
        let queued_at = Instant::now();
        let image_lock = self.manager.queue.image_lock(&self.reference.tagged);
        let _guard = image_lock.lock().await;
        // Another pod may have pulled the image while this one waited. That serves this pod only
        // if it has the same credentials.
        let (image, took) = match self.local_image().await? {
            Some(image) => (image, Duration::ZERO),
            None => self.pull_when_allowed(credentials).await?,
        };
        let message = format!(
            "Successfully pulled image {name:?} in {took:.0?} ({:.0?} including waiting). Image \
             size: {} bytes.",
            queued_at.elapsed(),
            image.size
        );
        self.events.normal("Pulled", message);
        Ok(image)
    }

    /// Returns the image if the node has it, and this pod may use it without a pull.
    async fn local_image(&self) -> Result<Option<Image>, ImageError> {
        if self.policy == "Always" {
            return Ok(None);
        }
        let Some(image) = self.inspect(&self.reference.tagged).await? else {
            return Ok(None);
        };
        let may_use = self.manager.may_use(self.named(&image), &self.credentials);
        Ok(may_use.await.then_some(image))
    }

    fn named<'a>(&'a self, image: &'a Image) -> NamedImage<'a> {
        NamedImage {
            image,
            name: self.name,
            reference: self.reference,
        }
    }

    /// Looks an image up by name or ID. Finding it counts as a use, which protects it from garbage
    /// collection until its container exists.
    async fn inspect(&self, name: &str) -> Result<Option<Image>, ImageError> {
        let status = self.runtime.image_status(name).await;
        let image = status.map_err(|source| ImageError::Inspect {
            image: name.into(),
            source,
        })?;
        if let Some(image) = &image {
            let is_new = lock(&self.manager.records).record_use(&image.id, Instant::now());
            if is_new {
                self.manager.changed.notify_one();
            }
        }
        Ok(image)
    }

    /// Waits for the node's limits on pulls, and pulls. Returns the image and how long that took.
    async fn pull_when_allowed(
        &self,
        credentials: Vec<Credential>,
    ) -> Result<(Image, Duration), ImageError> {
        let queue = &self.manager.queue;
        let _permit = queue.parallel_pulls.acquire().await;
        queue.rate.acquire().await;
        let began = Instant::now();
        let image = self.pull_and_record(credentials).await?;
        Ok((image, began.elapsed()))
    }

    /// Pulls, and records whose credentials the registry accepted.
    async fn pull_and_record(&self, credentials: Vec<Credential>) -> Result<Image, ImageError> {
        let records = self.manager.pull_records().await;
        let intent = self.record_intent(&credentials).await?;
        let finish = || intent.map(PullGuard::finish);
        let (id, accepted) = match self.pull(credentials).await {
            Ok(pulled) => pulled,
            Err(error) => {
                if !error.is_interruption() {
                    finish();
                }
                return Err(ImageError::Pull(error));
            }
        };
        self.manager.changed.notify_one();
        let image = self.inspect(&id).await?;
        let image = image.ok_or(ImageError::RemovedAfterPull)?;
        records.update(|ledger| ledger.record_pull(self.named(&image), &accepted, Instant::now()));
        finish();
        if matches!(accepted.owner, Owner::ServiceAccount(_)) {
            self.manager.note_access(self.events.pod(), &image).await;
        }
        Ok(image)
    }

    /// Records that a pull begins, if it may bring an image that is private to this pod.
    async fn record_intent(
        &self,
        credentials: &[Credential],
    ) -> Result<Option<PullGuard>, ImageError> {
        let records = self.manager.pull_records().await;
        let is_private = credentials.iter().any(|it| it.owner != Owner::Node);
        if !is_private && records.ledger().intents.is_empty() {
            return Ok(None);
        }
        // The pull may take the name away from this image, and with it the link to an older intent.
        let earlier = self.inspect(&self.reference.tagged).await?;
        if let Some(image) = &earlier {
            records.update(|it| it.account_for_abandoned_pulls(image, self.name, Instant::now()));
        }
        if !is_private {
            return Ok(None);
        }
        let begun = records.begin_pull(self.name, earlier.map(|image| image.id));
        begun.await.map(Some).map_err(ImageError::Unrecorded)
    }

    /// Tries each of the credentials until one works, or pulls anonymously if there are none.
    /// Returns the image's ID, and what worked. A pull may take as long as it needs.
    async fn pull(
        &self,
        credentials: Vec<Credential>,
    ) -> Result<(String, Credential), plimsoll_cri::Error> {
        let image = ImageSpec {
            image: self.reference.tagged.clone(),
            annotations: self.sandbox.annotations.clone(),
            ..ImageSpec::default()
        };
        let mut credentials = credentials.into_iter();
        let mut credential = credentials.next();
        loop {
            let request = PullImageRequest {
                image: Some(image.clone()),
                auth: credential.as_ref().map(|it| it.auth.clone()),
                sandbox_config: Some(self.sandbox.clone()),
            };
            // The node's own client is used, since a slow pull doesn't mean that the runtime hangs.
            let pulled = self.manager.runtime.pull_image(request).await;
            match (pulled, credentials.next()) {
                (Ok(id), _) => return Ok((id, credential.unwrap_or_default())),
                (Err(error), None) => return Err(error),
                (Err(_), next) => credential = next,
            }
        }
    }
}
