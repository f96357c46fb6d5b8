//! Starting a sandbox, and a container in it.

use plimsoll_base::files;
use plimsoll_cri::v1::{CreateContainerRequest, PodSandboxConfig, RunPodSandboxRequest};
use plimsoll_model::items;
use plimsoll_node_pod::{PodContainer, PodExt};

use super::{Halt, Job};
use crate::{
    pinning::{self, Fittings, Ticket},
    pod::Failure,
    runtime::labels,
    spec::{container, dns::DnsWarning, resources::ResourceAllocation, sandbox, support},
};

impl Job {
    pub(super) async fn run_sandbox(
        &self,
        attempt: u32,
        size: ResourceAllocation,
    ) -> Result<(), Halt> {
        let (scope, context) = (&self.scope, &self.scope.context);
        let failed = || self.complain("FailedCreatePodSandBox", "Failed to create pod sandbox");
        if attempt > 0 {
            scope.note(
                "SandboxChanged",
                "Pod sandbox changed, it will be killed and re-created.".into(),
            );
        }
        let runtime_handler = self
            .unless_cancelled(sandbox::runtime_handler(
                &scope.pod,
                &context.objects,
                &context.health,
            ))
            .await?
            .map_err(|error| failed()(error.to_string()))?;
        let (mut config, warnings) = self.sandbox_config(attempt).map_err(failed())?;
        let devices = self
            .unless_cancelled(Box::pin(pinning::attach(scope, attempt == 0)))
            .await?;
        config.annotations.extend(
            devices
                .map_err(self.refuse(pinning::WAITING))?
                .map(|all| (labels::DEVICES.into(), all)),
        );
        for DnsWarning { reason, message } in warnings {
            scope.warn(reason, message);
        }
        context
            .starts
            .with_permit(async {
                if self.cancel.is_cancelled() {
                    return Err(Halt::Cancelled);
                }
                self.size_cgroup(size).await?;
                let logs = context.paths.pod_log_dir(&scope.pod);
                files::blocking(move || files::make_dirs(&logs, 0o755))
                    .await
                    .map_err(|error| failed()(error.to_string()))?;
                let request = RunPodSandboxRequest {
                    config: Some(config),
                    runtime_handler,
                };
                let made = context
                    .starts
                    .track(scope.runtime().run_pod_sandbox(request))
                    .await;
                made.map(drop).map_err(|error| failed()(error.to_string()))
            })
            .await
    }

    pub(super) async fn start(
        &self,
        name: &str,
        attempt: u32,
        crashes: u32,
        created: Option<String>,
        answered: &mut Option<String>,
    ) -> Result<(), Halt> {
        let (scope, context) = (&self.scope, &self.scope.context);
        let resumed = created.is_some();
        let member = scope.pod.container(name).ok_or(Halt::Cancelled)?;
        let (id, ticket) = match created {
            Some(id) => self.resume(member, id).await?,
            None => self.create(member, attempt, crashes).await?,
        };
        let log = context
            .paths
            .pod_log_dir(&scope.pod)
            .join(name)
            .join(format!("{attempt}.log"));
        let (links, link) = (
            context.paths.log_links_dir().to_owned(),
            context.paths.log_link(&scope.pod, name, &id),
        );
        let linked = files::blocking(move || {
            files::make_dirs(&links, 0o755)?;
            files::absent_ok(std::fs::remove_file(&link))?;
            std::os::unix::fs::symlink(log, &link).map_err(files::at(&link))
        });
        let runtime = scope.runtime();
        let (started, linked) =
            tokio::join!(context.starts.track(runtime.start_container(&id)), linked);
        ticket.punch(&id);
        if let Err(error) = linked {
            tracing::warn!("pod {}: can't link its log: {error}", scope.pod.full_name());
        }
        if let Err(error) = &started
            && (error.is_interruption() || resumed)
        {
            // The start may be an earlier agent's that is still under way. The next look tells how
            // it went.
            tracing::info!(
                "pod {}: the start of {name} was cut short: {error}",
                scope.pod.full_name()
            );
            return Err(Halt::Cancelled);
        }
        *answered = Some(id);
        started.map_err(self.refuse("RunContainerError"))?;
        scope.note("Started", format!("Started container {name}"));
        Ok(())
    }

    async fn ticket(&self, member: &PodContainer<'_>) -> Result<Ticket, Halt> {
        let ticket = self
            .unless_cancelled(Box::pin(Ticket::take(&self.scope, &member.container)))
            .await?;
        ticket.map_err(self.refuse(pinning::WAITING))
    }

    /// For a container that was created and never started. Its CPUs may have gone to another since.
    async fn resume(&self, member: PodContainer<'_>, id: String) -> Result<(String, Ticket), Halt> {
        let ticket = self.ticket(&member).await?;
        if let Some(resources) = ticket.resources.clone() {
            let updated = self
                .scope
                .runtime()
                .update_container_resources(&id, resources)
                .await;
            updated.map_err(self.refuse("RunContainerError"))?;
        }
        Ok((id, ticket))
    }

    async fn create(
        &self,
        member: PodContainer<'_>,
        attempt: u32,
        crashes: u32,
    ) -> Result<(String, Ticket), Halt> {
        let (scope, context, name) = (&self.scope, &self.scope.context, member.name());
        let home = self.observed.sandbox().ok_or(Halt::Cancelled)?;
        let unusable = || self.refuse::<String>("CreateContainerConfigError");
        let lacking = support::crio_annotations(
            &scope.pod,
            &context.health.borrow().name,
            context.pins.pins_cpus(&scope.pod.uid()),
        );
        support::message(&lacking)
            .map_or(Ok(()), Err)
            .map_err(self.refuse(support::REASON))?;
        let mut ephemerals = items(&scope.pod.spec().ephemeral_containers)
            .iter()
            .enumerate();
        let mut target = None;
        if let Some((index, ephemeral)) = ephemerals.find(|(_, ephemeral)| ephemeral.name == name) {
            let lacking = support::in_container(
                &format!("spec.ephemeralContainers[{index}]"),
                &member.container,
            );
            support::message(&lacking)
                .map_or(Ok(()), Err)
                .map_err(self.refuse(support::REASON))?;
            if let Some(other) = ephemeral
                .target_container_name
                .as_deref()
                .filter(|other| !other.is_empty())
            {
                let run = self
                    .observed
                    .latest(other)
                    .ok_or_else(|| format!("unable to find target container {other}"));
                target = Some(run.map_err(unusable())?.id.clone());
            }
        }
        let (sandbox, _) = self.sandbox_config(home.attempt).map_err(unusable())?;
        let events = scope.events();
        let runtime = scope.runtime();
        let image = Box::pin(
            context
                .images
                .ensure(&member.container, &sandbox, &events, &runtime),
        );
        let image = self
            .unless_cancelled(self.stopwatch.time_image_pull(image))
            .await?
            .map_err(|error| Failure::new(error.reason(), error))?;
        let fittings = self
            .unless_cancelled(Box::pin(Fittings::get(scope, name)))
            .await?
            .map_err(self.refuse(pinning::WAITING))?;
        let variables = fittings.variables();
        let container = member.container.clone().into_owned();
        let run = container::NewContainer {
            container,
            attempt,
            crashes,
            image,
            addresses: self.addresses.clone(),
            target,
            variables,
        };
        let host = {
            let facts = context.facts.borrow();
            container::ContainerHost {
                paths: &context.paths,
                objects: &context.objects,
                services: &context.services,
                health: &context.health,
                allocatable: facts.allocatable.clone(),
                selinux: facts.selinux,
                masked_paths: facts.masked_paths.clone(),
                resources: facts.host(&context.settings),
            }
        };
        let mut config = container::config(&scope.pod, run, &host)
            .await
            .map_err(self.refuse("CreateContainerConfigError"))?;
        let ticket = self.ticket(&member).await?;
        ticket.fit(&mut config);
        fittings.fit(&mut config);
        if self.cancel.is_cancelled() {
            return Err(Halt::Cancelled);
        }
        let request = CreateContainerRequest {
            pod_sandbox_id: home.id.clone(),
            config: Some(config),
            sandbox_config: Some(sandbox),
        };
        let made = context
            .starts
            .track(scope.runtime().create_container(request))
            .await;
        let id = made.map_err(self.refuse("CreateContainerError"))?;
        scope.note("Created", format!("Created container: {name}"));
        Ok((id, ticket))
    }

    fn sandbox_config(&self, attempt: u32) -> Result<(PodSandboxConfig, Vec<DnsWarning>), String> {
        let context = &self.scope.context;
        let node_ips = context.facts.borrow().ips.clone();
        let host = sandbox::SandboxHost {
            settings: &context.settings,
            paths: &context.paths,
            node_ips: &node_ips,
            cgroups: context.cgroups.as_ref(),
        };
        sandbox::config(&self.scope.pod, attempt, &host).map_err(|error| error.to_string())
    }

    /// Turns an error into the event and the waiting state that kubectl's users know.
    fn refuse<E: ToString>(&self, reason: &'static str) -> impl FnOnce(E) -> Halt {
        move |error| {
            let failure = Failure::new(reason, error);
            self.scope
                .warn("Failed", format!("Error: {}", failure.message));
            failure.into()
        }
    }
}
