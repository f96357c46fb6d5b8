//! Reads who has what from the sandboxes and containers that an earlier agent left, be it ours or
//! kubelet.

use std::collections::BTreeMap;

use plimsoll_cri::{
    Error,
    v1::{self, ContainerState, PodSandboxState},
};
use plimsoll_model::{CpuSet, Uid};
use plimsoll_topology::{AdmittedPod, ExclusiveRequest, ObservedAllocation, ResourceAmounts};

use super::{
    book::{Place, Seat},
    devices::WatchedObject,
    sockets::has_pinned,
};
use crate::{
    context::Context,
    runtime::{labels, survey},
    takeover::Devices,
};

/// What the containers of Guaranteed pods have.
const GUARANTEED_SCORE: i64 = -997;

#[derive(Default)]
struct Findings {
    tenants: BTreeMap<Uid, AdmittedPod>,
    attached: Vec<Uid>,
    seats: Vec<Seat>,
}

/// It changes nothing on the node.
pub async fn recover(context: &Context) -> Result<(), Error> {
    let mut found = Findings::default();
    found.read_sandboxes(context).await?;
    // On any other node, a container's CPUs were set by some other tool, and are left to it.
    let has_pinned = has_pinned(context);
    if has_pinned || !found.tenants.is_empty() {
        found.read_containers(context, has_pinned).await?;
    }
    context.pins.edit(|book| {
        book.attached.extend(found.attached);
        found
            .tenants
            .into_values()
            .for_each(|tenant| book.recover(tenant));
        // A move that was cut short may have reached the kernel and not the runtime's record.
        found.seats.into_iter().for_each(|seat| book.find(seat));
    });
    Ok(())
}

fn pod_of(marks: &BTreeMap<String, String>) -> Option<Uid> {
    marks.get(labels::POD_UID).map(Uid::new)
}

impl Findings {
    /// Until its spec is seen, a container is taken to need what it has.
    fn claim(
        &mut self,
        uid: &Uid,
        marks: &BTreeMap<String, String>,
        container: &str,
        amounts: ResourceAmounts,
    ) -> &mut ObservedAllocation {
        let [namespace, name] = [labels::POD_NAMESPACE, labels::POD_NAME]
            .map(|key| marks.get(key).map_or("", String::as_str));
        let empty = AdmittedPod {
            uid: uid.clone(),
            name: format!("{namespace}/{name}"),
            requests: Vec::new(),
            observed: BTreeMap::new(),
        };
        let AdmittedPod {
            requests, observed, ..
        } = self.tenants.entry(uid.clone()).or_insert(empty);
        match requests.iter_mut().find(|need| need.container == container) {
            Some(need) => need.amounts.extend(amounts),
            None => requests.push(ExclusiveRequest {
                container: container.into(),
                amounts,
                ..ExclusiveRequest::default()
            }),
        }
        observed.entry(container.into()).or_default()
    }

    async fn read_sandboxes(&mut self, context: &Context) -> Result<(), Error> {
        let (mut listed, kubelets) = (survey::sandboxes(context).await?, Devices::read());
        listed.sort_by_key(|sandbox| sandbox.created_at);
        let last: BTreeMap<_, _> = listed
            .into_iter()
            .filter_map(|it| Some((pod_of(&it.labels)?, it)))
            .collect();
        for (uid, sandbox) in last {
            let held: BTreeMap<String, WatchedObject> =
                match sandbox.annotations.get(labels::DEVICES) {
                    _ if !sandbox.annotations.contains_key(labels::FORMAT) => kubelets.of(&uid),
                    text => text
                        .and_then(|text| serde_json::from_slice(text.as_bytes()).ok())
                        .unwrap_or_default(),
                };
            self.attached.extend(
                (!held.is_empty() && sandbox.state() == PodSandboxState::SandboxReady)
                    .then(|| uid.clone()),
            );
            for (container, devices) in held {
                let amounts = devices
                    .iter()
                    .map(|(resource, ids)| (resource.clone(), ids.len() as i64))
                    .collect();
                self.claim(&uid, &sandbox.labels, &container, amounts)
                    .devices = devices;
            }
        }
        Ok(())
    }

    async fn read_containers(&mut self, context: &Context, has_pinned: bool) -> Result<(), Error> {
        let runtime = &context.runtime;
        let mut listed = runtime.list_containers().await?;
        // Only the last of each container's runs tells: the one that is running, or else the
        // newest.
        let runs = |run: &v1::Container| {
            matches!(
                run.state(),
                ContainerState::ContainerRunning | ContainerState::ContainerUnknown
            )
        };
        listed.sort_by_key(|run| (runs(run), run.created_at));
        let key =
            |run: &v1::Container| Some((pod_of(&run.labels)?, run.metadata.as_ref()?.name.clone()));
        let last: BTreeMap<_, _> = listed
            .into_iter()
            .filter_map(|run| Some((key(&run)?, run)))
            .collect();
        for ((uid, container), run) in last {
            let linux = if has_pinned {
                resources(context, &run.id).await?
            } else {
                Default::default()
            };
            let [cpus, mems] = [&linux.cpuset_cpus, &linux.cpuset_mems]
                .map(|list| list.parse::<CpuSet>().unwrap_or_default());
            if !cpus.is_empty() || !mems.is_empty() {
                let is_pinned = !cpus.is_empty()
                    && linux.cpu_shares == (cpus.len() as i64).saturating_mul(1024)
                    && (linux.cpu_quota < 0 || linux.oom_score_adj == GUARANTEED_SCORE);
                let amounts = ResourceAmounts::from_iter(
                    (is_pinned && runs(&run)).then(|| ("cpu".into(), cpus.len() as i64)),
                );
                let claim = self.claim(&uid, &run.labels, &container, amounts);
                // A container that was let go has all NUMA nodes, and must not claim them as one
                // group.
                let machine = &context.pins.ledger.borrow().machine;
                let is_free = mems == machine.numa_ids()
                    && !(is_pinned && machine.numa_ids_of(&cpus) == mems);
                (claim.cpus, claim.mems) = (
                    cpus.clone(),
                    if is_free {
                        CpuSet::default()
                    } else {
                        mems.clone()
                    },
                );
            }
            if runs(&run)
                && (self.tenants.contains_key(&uid) || context.settings.pinning.static_cpus)
            {
                let place = Place {
                    cpus,
                    mems,
                    unlimited: has_pinned && linux.cpu_quota <= 0,
                };
                self.seats.push(Seat {
                    uid,
                    container,
                    id: Some(run.id),
                    place,
                    sure: true,
                    quota: 0,
                });
            }
        }
        Ok(())
    }
}

/// A container that the runtime can't tell of counts as one that was never pinned.
async fn resources(context: &Context, id: &str) -> Result<v1::LinuxContainerResources, Error> {
    match context.runtime.container_status(id).await {
        Err(error) if error.code() == plimsoll_cri::Code::Unavailable => Err(error),
        answer => Ok(answer
            .ok()
            .and_then(|answer| answer?.resources?.linux)
            .unwrap_or_default()),
    }
}
