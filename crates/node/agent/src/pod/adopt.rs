//! Recovers what an earlier agent knew about a pod's containers from the status that it reported,
//! so that taking a pod over changes nothing.

use std::collections::HashSet;

use jiff::SignedDuration;
use k8s_openapi::api::core::v1::{ContainerStatus, Pod, PodStatus};
use plimsoll_model::items;
use plimsoll_node_pod::PodExt;

use super::{
    kills,
    observed::{Exit, Instance, Notes, Observed, State},
};
use crate::spec::resources::ResourceAllocation;

pub fn container_statuses(status: &PodStatus) -> impl Iterator<Item = &ContainerStatus> {
    [
        &status.init_container_statuses,
        &status.container_statuses,
        &status.ephemeral_container_statuses,
    ]
    .into_iter()
    .flat_map(items)
}

/// Without the runtime's name in front.
fn bare(id: &Option<String>) -> &str {
    id.as_deref()
        .map_or("", |id| id.rsplit('/').next().unwrap_or(id))
}

/// Marks all that the first look at the runtime found as having been there before us.
pub fn claim(observed: &mut Observed) {
    for instance in observed
        .instances
        .iter_mut()
        .filter(|instance| instance.started_at.is_some())
    {
        (instance.notes.adopted, instance.notes.post_start_done) = (true, true);
    }
}

/// `prompt` says that nothing has been done to the pod since [`claim`].
pub fn recall(observed: &mut Observed, pod: &Pod, status: &PodStatus, prompt: bool) {
    let members = pod.containers_by_name();
    let known: HashSet<_> = observed
        .instances
        .iter()
        .map(|run| (run.name.clone(), run.attempt))
        .collect();
    let mut removed = Vec::new();
    for reported in container_statuses(status) {
        let (state, last) = (reported.state.as_ref(), reported.last_state.as_ref());
        let running = state.and_then(|state| state.running.as_ref());
        let shown = |instance: &Instance| instance.id == bare(&reported.container_id);
        for instance in observed.named_mut(&reported.name) {
            instance.notes.start_answered |= shown(instance);
            // The runtime may have missed a kill that the earlier agent found.
            let mut ends = [state, last]
                .into_iter()
                .filter_map(|state| state?.terminated.as_ref());
            if let State::Exited(exit) = &mut instance.state
                && ends.any(|end| {
                    bare(&end.container_id) == instance.id
                        && end.reason.as_deref() == Some(kills::REASON)
                })
            {
                exit.reason = kills::REASON.into();
            }
            if !instance.notes.adopted {
                continue;
            }
            if shown(instance) && running.is_some() {
                let notes = &mut instance.notes;
                (notes.started, notes.ready) = (
                    notes.started.or(reported.started),
                    notes.ready.or(Some(reported.ready)),
                );
                if prompt && reported.resources.is_some() {
                    notes.size = ResourceAllocation::of_requirements(&reported.resources);
                }
            } else if prompt {
                // A container shows as running only after its hook, which is to run at least once.
                instance.notes.post_start_done = false;
            }
        }

        // A static pod's life is the node's, whatever its mirror shows of an earlier one.
        if !prompt || pod.is_static() {
            continue;
        }
        let ended = |state: Option<&k8s_openapi::api::core::v1::ContainerState>| {
            let end = state?.terminated.as_ref()?;
            let exit = Exit {
                code: end.exit_code,
                reason: end.reason.clone().unwrap_or_default(),
                message: end.message.clone().unwrap_or_default(),
                at: end.finished_at.as_ref().map(|time| time.0),
            };
            Some((
                bare(&end.container_id).to_owned(),
                end.started_at.as_ref().map(|time| time.0),
                exit,
            ))
        };
        let lost = running.map(|running| {
            (
                bare(&reported.container_id).to_owned(),
                running.started_at.as_ref().map(|time| time.0),
                Exit::unknown(None),
            )
        });
        let attempts = (0..=reported.restart_count.max(0) as u32).rev();
        for ((id, started_at, exit), attempt) in ended(state)
            .or(lost)
            .into_iter()
            .chain(ended(last))
            .zip(attempts)
        {
            if known.contains(&(reported.name.clone(), attempt)) {
                continue;
            }
            // Times in a status are rounded down to seconds.
            let home = observed.sandboxes.iter().find(|sandbox| {
                exit.at.or(started_at).is_some_and(|at| {
                    at.duration_since(sandbox.created_at) > SignedDuration::from_secs(-1)
                })
            });
            removed.push(Instance {
                id,
                name: reported.name.clone(),
                sandbox: home.map(|sandbox| sandbox.id.clone()).unwrap_or_default(),
                attempt,
                state: State::Exited(exit),
                started_at,
                image: members
                    .get(&*reported.name)
                    .map(|member| member.image().into())
                    .unwrap_or_default(),
                image_shown: reported.image.clone(),
                image_id: reported.image_id.clone(),
                gone: true,
                notes: Notes {
                    start_answered: true,
                    ..Notes::default()
                },
                ..Instance::default()
            });
        }
    }
    observed.instances.extend(removed);
    observed.sort();
}
