//! Making sure that a container's image is there, and removing those that nothing uses.

#![deny(clippy::indexing_slicing)]
#![cfg_attr(not(test), deny(clippy::arithmetic_side_effects))]

mod collect;
mod credentials;
mod keyring;
mod reference;
mod usage;

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, Weak},
};

pub use collect::{free, list, run as collect};
use k8s_openapi::api::core::v1::Container;
use plimsoll_base::{Limiter, lock};
use plimsoll_cri::v1::{AuthConfig, Image, ImageSpec, PodSandboxConfig, PullImageRequest};
use plimsoll_node_config::NodeSettings;
pub use reference::Reference;
use tokio::{
    sync::{Notify, Semaphore},
    time::Instant,
};

use self::usage::Usage;
use crate::{context::Scope, pod::Failure};

pub const PULL_FAILED: &str = "ErrImagePull";

pub struct Images {
    slots: Semaphore,
    limiter: Limiter,
    /// Pods that want the same image take turns, so that it is fetched once.
    pulling: Mutex<HashMap<String, Weak<tokio::sync::Mutex<()>>>>,
    usage: Mutex<Usage>,
    /// Tells the node's status that the set of images changed.
    pub changed: Notify,
}

impl Images {
    pub fn new(settings: &NodeSettings) -> Self {
        let parallel = if settings.serialize_image_pulls {
            Some(1)
        } else {
            settings.max_parallel_image_pulls
        };
        Self {
            slots: Semaphore::new(parallel.unwrap_or(Semaphore::MAX_PERMITS)),
            limiter: Limiter::new(settings.registry_pull_qps.into(), settings.registry_burst),
            pulling: Mutex::default(),
            usage: Mutex::default(),
            changed: Notify::new(),
        }
    }

    /// The container's image, pulled if its policy says so.
    pub async fn ensure(
        &self,
        scope: &Scope,
        container: &Container,
        sandbox: &PodSandboxConfig,
    ) -> Result<Image, Failure> {
        let name = container.image.as_deref().unwrap_or_default();
        let reference = Reference::parse(name).map_err(|cause| {
            let message = format!("Failed to apply default image tag {name:?}: {cause}");
            scope.warn("InspectFailed", message.clone());
            Failure::new("InvalidImageName", message)
        })?;
        let policy = container
            .image_pull_policy
            .as_deref()
            .unwrap_or(reference.default_policy());
        let present = async || {
            if policy == "Always" {
                Ok(None)
            } else {
                self.inspect(scope, &reference.tagged).await
            }
        };
        if let Some(image) = present().await? {
            scope.note(
                "Pulled",
                format!("Container image {name:?} already present on machine"),
            );
            return Ok(image);
        }
        if policy == "Never" {
            let message =
                format!("Container image {name:?} is not present with pull policy of Never");
            scope.warn("ErrImageNeverPull", message.clone());
            return Err(Failure::new("ErrImageNeverPull", message));
        }

        scope.note("Pulling", format!("Pulling image {name:?}"));
        // Before its turn, so that a pod with many or unreachable pull secrets holds up no other.
        let credentials = credentials::find(scope, &reference).await;
        let (asked, turn) = (Instant::now(), self.turn(&reference.tagged));
        let _turn = turn.lock().await;
        let (image, took) = match present().await? {
            Some(image) => (image, Default::default()),
            None => {
                let _slot = self.slots.acquire().await;
                self.limiter.acquire().await;
                let began = Instant::now();
                let failed = |cause: String| {
                    scope.warn("Failed", format!("Failed to pull image {name:?}: {cause}"));
                    Failure::new(PULL_FAILED, cause)
                };
                let pulled = pull(scope, &reference, name, sandbox, credentials).await;
                let id = pulled.map_err(|error| failed(error.to_string()))?;
                self.changed.notify_one();
                let image = self.inspect(scope, &id).await?;
                (
                    image.ok_or_else(|| failed("it was removed straight after the pull".into()))?,
                    began.elapsed(),
                )
            }
        };
        let times = format!("{took:.0?} ({:.0?} including waiting)", asked.elapsed());
        scope.note(
            "Pulled",
            format!(
                "Successfully pulled image {name:?} in {times}. Image size: {} bytes.",
                image.size
            ),
        );
        Ok(image)
    }

    async fn inspect(&self, scope: &Scope, name: &str) -> Result<Option<Image>, Failure> {
        let answer = scope.runtime().image_status(name).await;
        let failed = |error| {
            Failure::new(
                "ImageInspectError",
                format!("Failed to inspect image {name:?}: {error}"),
            )
        };
        let image = answer.map_err(failed)?;
        if let Some(image) = &image
            && lock(&self.usage).note_used(&image.id, Instant::now())
        {
            self.changed.notify_one();
        }
        Ok(image)
    }

    fn turn(&self, name: &str) -> Arc<tokio::sync::Mutex<()>> {
        let mut pulling = lock(&self.pulling);
        pulling.retain(|_, turn| turn.strong_count() > 0);
        let turn = pulling
            .get(name)
            .and_then(Weak::upgrade)
            .unwrap_or_default();
        pulling.insert(name.into(), Arc::downgrade(&turn));
        turn
    }
}

/// Tries each of the credentials, and returns the image's ID. A pull may take as long as it needs.
async fn pull(
    scope: &Scope,
    image: &Reference,
    name: &str,
    sandbox: &PodSandboxConfig,
    credentials: Vec<AuthConfig>,
) -> Result<String, plimsoll_cri::Error> {
    let mut credentials = credentials.into_iter();
    let mut auth = credentials.next();
    let spec = ImageSpec {
        image: image.tagged.clone(),
        annotations: sandbox.annotations.clone(),
        user_specified_image: name.into(),
    };
    loop {
        let request = PullImageRequest {
            image: Some(spec.clone()),
            auth,
            sandbox_config: Some(sandbox.clone()),
        };
        let pulled = scope.context.runtime.pull_image(request).await;
        auth = credentials.next();
        if pulled.is_ok() || auth.is_none() {
            return pulled;
        }
    }
}
