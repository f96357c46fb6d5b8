//! Changing requests and limits in place.

use plimsoll_model::{Qos, requests::pod_requests};
use plimsoll_node_pod::PodExt;

use super::{Halt, Job};
use crate::spec::resources::{self, ResourceAllocation};

impl Job {
    pub(super) async fn size_cgroup(&self, size: ResourceAllocation) -> Result<(), Halt> {
        let (pod, context) = (&self.scope.pod, &self.scope.context);
        let Some(cgroups) = &context.cgroups else {
            return Ok(());
        };
        // Those of its containers that share CPUs have quotas of their own.
        let size = if context.pins.pins_cpus(&pod.uid()) {
            ResourceAllocation {
                cpu_limit: 0,
                ..size
            }
        } else {
            size
        };
        // By default containerd drops the containers' own limits on huge pages.
        let pages = context
            .facts
            .borrow()
            .host(&context.settings)
            .page_limits(&pod_requests(pod.spec()))
            .collect();
        let (qos, uid) = (Qos::of(pod.spec()), pod.uid());
        let set = match cgroups
            .set_pod(qos, &uid, &size.to_cgroup(&context.settings))
            .await
        {
            Ok(()) => cgroups.set_huge_page_limits(qos, &uid, pages).await,
            failure => failure,
        };
        set.map_err(self.complain(
            "FailedCreatePodContainer",
            "unable to set up the pod's cgroup",
        ))
    }

    pub(super) async fn resize(
        &self,
        whole: ResourceAllocation,
        containers: &[(String, ResourceAllocation)],
    ) -> Result<(), Halt> {
        let (pod, context) = (&self.scope.pod, &self.scope.context);
        let failed = || self.complain("ResizeError", "Pod resize error");
        let runs = containers.iter().filter_map(|(id, size)| {
            let run = self.observed.instances.iter().find(|run| run.id == *id)?;
            Some((run, pod.container(&run.name)?, size))
        });
        let runs: Vec<_> = runs.collect();
        for (run, _, size) in runs
            .iter()
            .filter(|(run, _, size)| size.memory_limit != run.notes.size.memory_limit)
        {
            let group = context.stats.reader.pod(Qos::of(pod.spec()), &pod.uid());
            let held = group
                .and_then(|group| group.container(&run.id)?.memory())
                .map_or(0, |memory| memory.working_set);
            // The kernel would kill the container to get below the new limit.
            if (1..=held as i64).contains(&size.memory_limit) {
                let change = format!(
                    "container {:?} memory limit ({})",
                    run.name, size.memory_limit
                );
                return Err(failed()(format!(
                    "attempting to set {change} below current usage ({held})"
                )));
            }
        }
        if !runs.is_empty() {
            // A cgroup can't be given more than its parent has. Each container stays limited
            // meanwhile.
            self.size_cgroup(ResourceAllocation {
                cpu_limit: 0,
                memory_limit: 0,
                ..whole
            })
            .await?;
        }
        for (run, member, _) in &runs {
            let mut linux = resources::for_container(
                pod,
                &member.container,
                &context.facts.borrow().host(&context.settings),
            );
            if context.pins.is_pinned(&pod.uid(), &run.name) {
                linux.cpu_quota = -1;
            }

            let scope = self.scope.container(&run.name);
            let updated = scope
                .runtime()
                .update_container_resources(&run.id, linux)
                .await;
            updated.map_err(|error| failed()(error.to_string()))?;
        }
        self.size_cgroup(whole).await?;
        if !runs.is_empty() {
            self.scope
                .note("ResizeCompleted", "Pod resize completed".into());
        }
        Ok(())
    }
}
