//! Starts a sandbox, and a container in it.

use std::{fs, io, sync::Arc};

use k8s_openapi::api::core::v1::{Container, Pod};
use plimsoll_base::files;
use plimsoll_base::task::blocking;
use plimsoll_cri::{
    RuntimeClient,
    v1::{CreateContainerRequest, ImageSpec, PodSandboxConfig, RunPodSandboxRequest},
};
use plimsoll_model::items;
use plimsoll_node_pod::{Paths, PodContainer, PodExt};

use super::{config::ConfigBuilder, mapped_images::MappedImages, task::ActionTask};
use crate::{
    images::ImageManager,
    pinning::{CpusetReservation, ResourceManager, WAITING_FOR_RESOURCES},
    pod::action::{ActionError, ActionFailure, ContainerStart},
    runtime::{StartLimiter, labels},
    spec::{
        container::NewContainer,
        dns::DnsWarning,
        image_volumes::{self, VolumeImages},
        support,
    },
    user_namespaces::{IdRange, UserNamespaceError, UserNamespaces},
};

const CONFIG_ERROR: &str = "CreateContainerConfigError";
const RUN_ERROR: &str = "RunContainerError";

/// Starts sandboxes and containers.
pub struct Launcher {
    pub configs: ConfigBuilder,
    pub images: Arc<ImageManager>,
    pub resources: Arc<ResourceManager>,
    pub user_namespaces: UserNamespaces,
    pub mapped_images: MappedImages,
    pub limiter: Arc<StartLimiter>,
    pub paths: Paths,
}

impl Launcher {
    /// `create_cgroup` is awaited just before the runtime is called.
    pub(super) async fn run_sandbox(
        &self,
        task: &ActionTask,
        runtime: &RuntimeClient,
        attempt: u32,
        create_cgroup: impl Future<Output = Result<(), ActionError>>,
    ) -> Result<(), ActionError> {
        if attempt > 0 {
            let message = "Pod sandbox changed, it will be killed and re-created.";
            task.events.normal("SandboxChanged", message.into());
        }
        let request = self.sandbox_request(task, attempt).await?;
        let start = async {
            task.check_not_cancelled()?;
            create_cgroup.await?;
            let logs = self.paths.pod_log_dir(task.pod());
            let made = blocking(move || files::make_dirs(&logs, 0o755)).await;
            made.map_err(|error| sandbox_failure(task, error))?;
            let started = self.limiter.track(runtime.run_pod_sandbox(request)).await;
            started
                .map(drop)
                .map_err(|error| sandbox_failure(task, error.with_code()))
        };
        self.limiter.with_permit(start).await
    }

    async fn sandbox_request(
        &self,
        task: &ActionTask,
        attempt: u32,
    ) -> Result<RunPodSandboxRequest, ActionError> {
        let pod = task.pod();
        let handler = task
            .unless_cancelled(self.configs.runtime_handler(pod))
            .await?;
        let runtime_handler = handler.map_err(|error| sandbox_failure(task, error))?;
        let unsupported = self.configs.unsupported_in_pod(pod, &runtime_handler);
        if let Some(message) = support::message(&unsupported) {
            task.events.warning(support::REASON, message.clone());
            return Err(ActionFailure::new(support::REASON, message).into());
        }
        let warn = |DnsWarning { reason, message }| task.events.warning(reason, message);
        let mut config = self
            .configs
            .sandbox(pod, attempt, warn)
            .map_err(|error| sandbox_failure(task, error))?;
        let ids = self.id_range(pod).await;
        if let Some(ids) = ids.map_err(|error| sandbox_failure(task, error))? {
            ids.apply_to_sandbox(&mut config);
        }

        let devices = Box::pin(self.resources.attach_devices(&task.events, attempt == 0));
        let devices = task.unless_cancelled(devices).await?;
        if let Some(annotation) =
            devices.map_err(|error| task.fail_start(WAITING_FOR_RESOURCES, error))?
        {
            config
                .annotations
                .insert(labels::DEVICES.into(), annotation);
        }
        Ok(RunPodSandboxRequest {
            config: Some(config),
            runtime_handler,
        })
    }

    /// The IDs of the pod's user namespace, if it has one of its own.
    async fn id_range(&self, pod: &Pod) -> Result<Option<IdRange>, UserNamespaceError> {
        if !pod.has_user_namespace() {
            return Ok(None);
        }
        Box::pin(self.user_namespaces.allocate(&pod.uid()))
            .await
            .map(Some)
    }

    /// Sets `answered_start` to the container's ID if the runtime gives a final answer about it.
    pub(super) async fn start_container(
        &self,
        task: &ActionTask,
        runtime: &RuntimeClient,
        start: &ContainerStart,
        answered_start: &mut Option<String>,
    ) -> Result<(), ActionError> {
        let pod = task.pod();
        let name = &start.name;
        let container = task.container(name)?;
        let (id, reservation) = match &start.created {
            Some(id) => (
                id.clone(),
                self.resume(task, runtime, &container, id).await?,
            ),
            None => self.create(task, runtime, &container, start).await?,
        };
        let (started, linked) = tokio::join!(
            self.limiter.track(runtime.start_container(&id)),
            self.link_log(pod, start, &id),
        );
        reservation.mark_started(&id);
        if let Err(error) = linked {
            tracing::warn!("pod {}: can't link its log: {error}", pod.full_name());
        }
        if let Err(error) = &started
            && (error.is_interruption() || start.created.is_some())
        {
            // An earlier agent's start may still be under way. The next observation tells how it
            // went.
            let pod = pod.full_name();
            tracing::info!("pod {pod}: the start of {name} was cut short: {error}");
            return Err(ActionError::Cancelled);
        }
        *answered_start = Some(id.clone());
        if let Err(error) = started {
            // Without the ID, the events of all runs that fail alike are counted as one.
            let failure = ActionFailure::new(RUN_ERROR, error);
            let message = failure.message.replace(&id, name);
            task.events.warning("Failed", format!("Error: {message}"));
            return Err(failure.into());
        }
        task.events
            .normal("Started", format!("Started container {name}"));
        Ok(())
    }

    /// Makes the link in `/var/log/containers` by which log shippers find the container's log.
    async fn link_log(&self, pod: &Pod, start: &ContainerStart, id: &str) -> io::Result<()> {
        let folder = self.paths.pod_log_dir(pod).join(&start.name);
        let log = folder.join(format!("{}.log", start.attempt));
        let links = self.paths.log_links_dir().to_owned();
        let link = self.paths.log_link(pod, &start.name, id);
        blocking(move || {
            files::make_dirs(&links, 0o755)?;
            files::absent_ok(fs::remove_file(&link))?;
            std::os::unix::fs::symlink(log, &link).map_err(files::at(&link))
        })
        .await
    }

    async fn reserve_cpuset(
        &self,
        task: &ActionTask,
        container: &PodContainer<'_>,
    ) -> Result<CpusetReservation, ActionError> {
        let reservation = Box::pin(
            self.resources
                .reserve_cpuset(task.pod(), &container.container),
        );
        let reservation = task.unless_cancelled(reservation).await?;
        reservation.map_err(|error| task.fail_start(WAITING_FOR_RESOURCES, error))
    }

    /// Prepares a container that was created and never started. Its CPUs may have gone to another
    /// container since.
    async fn resume(
        &self,
        task: &ActionTask,
        runtime: &RuntimeClient,
        container: &PodContainer<'_>,
        id: &str,
    ) -> Result<CpusetReservation, ActionError> {
        let reservation = self.reserve_cpuset(task, container).await?;
        if let Some(resources) = reservation.resources() {
            let updated = runtime
                .update_container_resources(id, resources.clone())
                .await;
            updated.map_err(|error| task.fail_start(RUN_ERROR, error))?;
        }
        Ok(reservation)
    }

    /// Gets the images of the container's image volumes, by the same rules as its own.
    async fn pull_volume_images(
        &self,
        task: &ActionTask,
        runtime: &RuntimeClient,
        container: &PodContainer<'_>,
        sandbox: &PodSandboxConfig,
    ) -> Result<VolumeImages, ActionError> {
        let mut images = VolumeImages::new();
        for (name, source) in image_volumes::mounted_by(task.pod(), &container.container) {
            let wanted = Container {
                image: source.reference.clone(),
                image_pull_policy: source.pull_policy.clone(),
                ..Container::default()
            };
            let pull = self.images.ensure(&wanted, sandbox, &task.events, runtime);
            let image = task
                .unless_cancelled(task.start_timer.time_image_pull(pull))
                .await?;
            let image = image.map_err(|error| ActionFailure {
                volume_image: source.reference.clone(),
                ..ActionFailure::new(error.reason(), error)
            })?;
            let spec = ImageSpec {
                image: image.id,
                user_specified_image: wanted.image.unwrap_or_default(),
                ..ImageSpec::default()
            };
            images.insert(name.into(), spec);
        }
        Ok(images)
    }

    /// Pulls the images, allocates the devices and CPUs, and creates the container. Returns its ID.
    async fn create(
        &self,
        task: &ActionTask,
        runtime: &RuntimeClient,
        container: &PodContainer<'_>,
        start: &ContainerStart,
    ) -> Result<(String, CpusetReservation), ActionError> {
        let pod = task.pod();
        let name = container.name();
        let sandbox = task
            .observed
            .ready_sandbox()
            .ok_or(ActionError::Cancelled)?;
        let is_pinned = self.resources.has_exclusive_cpus(&pod.uid());
        let unsupported =
            self.configs
                .unsupported_in_container(pod, &container.container, is_pinned);
        require_support(task, &unsupported)?;
        let target = ephemeral_target(task, container)?;
        let mut sandbox_config = self
            .configs
            .sandbox(pod, sandbox.attempt, drop)
            .map_err(|error| task.fail_start(CONFIG_ERROR, error))?;
        let ids = self.id_range(pod).await;
        let ids = ids.map_err(|error| task.fail_start(CONFIG_ERROR, error))?;
        if let Some(ids) = ids {
            ids.apply_to_sandbox(&mut sandbox_config);
        }

        let volume_images =
            Box::pin(self.pull_volume_images(task, runtime, container, &sandbox_config)).await?;
        let image = Box::pin(self.images.ensure(
            &container.container,
            &sandbox_config,
            &task.events,
            runtime,
        ));
        let image = task
            .unless_cancelled(task.start_timer.time_image_pull(image))
            .await?;
        let image = image.map_err(|error| ActionFailure::new(error.reason(), error))?;
        let devices = Box::pin(self.resources.prepare_devices(&task.events, name));
        let devices = task.unless_cancelled(devices).await?;
        let devices = devices.map_err(|error| task.fail_start(WAITING_FOR_RESOURCES, error))?;

        let new = NewContainer {
            container: container.container.clone().into_owned(),
            attempt: start.attempt,
            crashes: start.crashes,
            image,
            volume_images,
            addresses: task.addresses.clone(),
            target,
            variables: devices.variables(),
        };
        let config = self.configs.container(pod, new).await;
        let mut config = config.map_err(|error| task.fail_start(CONFIG_ERROR, error))?;
        let reservation = self.reserve_cpuset(task, container).await?;
        reservation.apply_to(&mut config);
        devices.apply_to(&mut config);
        let mut _turn = None;
        if let Some(ids) = ids {
            ids.apply_to_container(&mut config);
            if self.configs.health.borrow().name == "containerd" {
                let mapped =
                    self.mapped_images
                        .map_only_once(runtime, &sandbox.id, &mut config.mounts);
                _turn = Box::pin(mapped)
                    .await
                    .map_err(|error| task.fail_start(CONFIG_ERROR, error))?;
            }
        }

        task.check_not_cancelled()?;
        let request = CreateContainerRequest {
            pod_sandbox_id: sandbox.id.clone(),
            config: Some(config),
            sandbox_config: Some(sandbox_config),
        };
        let created = self.limiter.track(runtime.create_container(request)).await;
        let id = created.map_err(|error| task.fail_start("CreateContainerError", error))?;
        task.events
            .normal("Created", format!("Created container: {name}"));
        Ok((id, reservation))
    }
}

fn sandbox_failure(task: &ActionTask, error: impl std::fmt::Display) -> ActionError {
    task.fail(
        "FailedCreatePodSandBox",
        "Failed to create pod sandbox",
        error,
    )
}

/// Fails the start if `unsupported_fields` names any.
fn require_support(task: &ActionTask, unsupported_fields: &[String]) -> Result<(), ActionError> {
    match support::message(unsupported_fields) {
        Some(message) => Err(task.fail_start(support::REASON, message)),
        None => Ok(()),
    }
}

/// Checks an ephemeral container, which came after the pod's own check. Returns the ID of the
/// container whose processes it is to see, if it names one.
fn ephemeral_target(
    task: &ActionTask,
    container: &PodContainer,
) -> Result<Option<String>, ActionError> {
    let mut all = items(&task.pod().spec().ephemeral_containers)
        .iter()
        .enumerate();
    let Some((index, ephemeral)) = all.find(|(_, other)| other.name == container.name()) else {
        return Ok(None);
    };
    require_support(task, &support::in_ephemeral_container(task.pod(), index))?;
    let target = ephemeral.target_container_name.as_deref();
    let Some(target) = target.filter(|target| !target.is_empty()) else {
        return Ok(None);
    };
    match task.observed.latest_run(target) {
        Some(run) => Ok(Some(run.id.clone())),
        None => {
            let message = format!("unable to find target container {target}");
            Err(task.fail_start(CONFIG_ERROR, message))
        }
    }
}
