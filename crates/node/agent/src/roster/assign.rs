//! Brings each pod's worker in line with its source, through admission.

use std::{collections::HashMap, sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::{Node, Pod, PodStatus, ResourceRequirements};
use plimsoll_base::{lock, task::publish};
use plimsoll_model::{Qos, Uid, fit::PodDemand, requests::containers};
use plimsoll_node_host::machine;
use plimsoll_node_pod::PodExt;
use plimsoll_topology::AllocationError;
use tokio::sync::watch;

use super::{
    Entry, Message, Roster,
    admission::{self, Decision, Holder},
};
use crate::{
    context::Scope,
    node::{self, Facts},
    pod::{Desired, Remote, Verdict, Worker},
    spec::resources::ResourceAllocation,
};

impl Roster {
    pub(super) async fn assign_all(&mut self) {
        let mut uids: Vec<_> = self.wanted.keys().cloned().collect();
        uids.extend(
            self.workers
                .keys()
                .filter(|uid| !self.wanted.contains_key(uid))
                .cloned(),
        );
        self.assign(uids).await;
    }

    pub(super) async fn assign(&mut self, mut uids: Vec<Uid>) {
        // Those that leave come first, then those that run already, then static pods, then other
        // critical pods, for which the room that came free was perhaps made, and then the oldest.
        uids.sort_by_cached_key(|uid| {
            let pod = &self.wanted.get(uid)?.pod;
            Some((
                !self.was_admitted(uid),
                !pod.is_static(),
                !pod.is_critical(),
                pod.metadata.creation_timestamp.clone(),
            ))
        });
        let mut fresh = None;
        let mut shrank = false;
        for uid in &uids {
            if !self.wanted.contains_key(uid) {
                self.dismiss(uid);
            } else if self
                .workers
                .get(uid)
                .is_none_or(|entry| !entry.desired.borrow().removed)
            {
                self.admit(uid, &mut fresh).await;
            }
        }
        self.context.pins.settle();
        // Only now do all the pods that run hold their room.
        for uid in &uids {
            shrank |= self.resize(uid);
        }
        if shrank {
            return Box::pin(self.assign(self.waiting.iter().cloned().collect())).await;
        }
        let burstable = self
            .workers
            .values()
            .filter(|entry| entry.class == Qos::Burstable);
        let requests = burstable
            .filter_map(|entry| entry.claim.as_ref())
            .map(|claim| claim.requests.cpu);
        publish(
            &self.handle.burstable_cpu,
            requests.fold(0, i64::saturating_add),
        );
    }

    fn dismiss(&mut self, uid: &Uid) {
        self.waiting.remove(uid);
        lock(&self.handle.views).remove(uid);
        if let Some(entry) = self.workers.get(uid) {
            entry
                .desired
                .send_if_modified(|desired| !std::mem::replace(&mut desired.removed, true));
        }
    }

    /// Whether an earlier agent let the pod in. Its word stands, whatever has changed on the node
    /// since.
    fn was_admitted(&self, uid: &Uid) -> bool {
        let remote = self
            .wanted
            .get(uid)
            .and_then(|wanted| wanted.remote.as_ref());
        self.inherited.contains_key(uid)
            || remote.is_some_and(|remote| remote.status.start_time.is_some())
    }

    fn remote(&self, uid: &Uid) -> Option<Arc<Remote>> {
        let wanted = self.wanted.get(uid)?;
        let mirror = || {
            self.mirrors
                .values()
                .find(|(mirror, _)| mirror.of == *uid && mirror.path == wanted.pod.api_path())
        };
        wanted
            .remote
            .clone()
            .or_else(|| mirror().map(|(_, remote)| remote.clone()))
    }

    /// `fresh` keeps the Node as read straight from the API, for the rest of one batch.
    async fn admit(&mut self, uid: &Uid, fresh: &mut Option<Facts>) {
        let Some(pod) = self.wanted.get(uid).map(|wanted| wanted.pod.clone()) else {
            return;
        };
        let (remote, entry) = (self.remote(uid), self.workers.get(uid));
        let (mut desired, mut claim) = entry
            .map(|entry| (entry.desired.borrow().clone(), entry.claim.clone()))
            .unwrap_or_default();
        let released = entry.is_some_and(|entry| entry.released);
        // A pod keeps the size that it was admitted with until `resize` grants another.
        let sizes = match &remote {
            _ if desired.admitted => containers(desired.pod.spec())
                .map(|one| (&*one.name, one.resources.clone()))
                .collect(),
            Some(remote) if !pod.is_static() => allocated(&remote.status),
            _ => Sizes::new(),
        };
        desired.pod = Some(with_sizes(&pod, &sizes))
            .filter(|new| *new != desired.pod)
            .unwrap_or(desired.pod);
        desired.remote = remote;

        let over = !pod.is_static()
            && desired
                .remote
                .as_ref()
                .is_some_and(|remote| remote.is_final());
        if !desired.admitted && desired.verdict.is_none() {
            let is_settled =
                self.was_admitted(uid) || over || pod.metadata.deletion_timestamp.is_some();
            let decision = if is_settled {
                Decision::Admit
            } else {
                self.decide(&pod, fresh).await
            };
            self.waiting.remove(uid);
            match decision {
                Decision::Admit if is_settled => {
                    if self.was_admitted(uid) && !over {
                        self.context.pins.adopt(&desired.pod);
                    }
                    (desired.admitted, desired.held) = (true, None);
                }
                Decision::Admit => self.hold(self.context.pins.admit(&desired.pod), &mut desired),
                // No one gives way to a pod that couldn't start even then.
                Decision::Wait(victims)
                    if !victims.is_empty()
                        && let Some(refusal) = self.context.pins.would_refuse(&desired.pod) =>
                {
                    self.hold(Some(refusal), &mut desired);
                }
                Decision::Wait(victims) => {
                    self.waiting.insert(uid.clone());
                    victims.iter().for_each(|victim| self.preempt(victim));
                }
                Decision::Reject { reason, message } => {
                    let message = format!("Pod was rejected: {message}");
                    Scope::of(&self.context, &pod).warn(reason.clone(), message.clone());
                    desired.verdict = Some(Verdict {
                        reason,
                        message,
                        grace: None,
                        disruption: false,
                    });
                }
            }
        }
        if desired.admitted && !released && !over {
            claim.get_or_insert_with(|| PodDemand::of(desired.pod.spec()));
        }
        match self.workers.get_mut(uid) {
            Some(entry) => {
                entry.claim = claim;
                publish(&entry.desired, desired);
            }
            None => {
                let view = self.spawn(uid, desired, claim);
                lock(&self.handle.views).insert(uid.clone(), view);
            }
        }
    }

    /// A pod whose CPUs, memory or devices are refused waits: its controller would only replace a
    /// failed one with another like it. Any other is admitted.
    fn hold(&mut self, refusal: Option<AllocationError>, desired: &mut Desired) {
        let held = refusal.map(|refusal| (refusal.reason(), refusal.to_string()));
        if let Some((reason, message)) = &held {
            self.waiting.insert(desired.pod.uid());
            if desired
                .held
                .as_ref()
                .is_none_or(|(before, _)| before != reason)
            {
                Scope::of(&self.context, &desired.pod).warn(*reason, message.clone());
            }
        }
        (desired.admitted, desired.held) = (held.is_none(), held);
    }

    pub(super) fn spawn(
        &mut self,
        uid: &Uid,
        desired: Desired,
        claim: Option<PodDemand>,
    ) -> watch::Receiver<plimsoll_node_server::PodView> {
        let class = Qos::of(desired.pod.spec());
        let (sender, receiver) = watch::channel(desired);
        self.workers.insert(
            uid.clone(),
            Entry {
                desired: sender,
                class,
                claim,
                released: false,
            },
        );
        let (uid, handle) = (uid.clone(), self.handle.clone());
        Worker::spawn(&self.context, receiver, move |milestone| {
            handle.send(Message::Worker(uid.clone(), milestone))
        })
    }

    /// A rejection is final, and the watch on the Node may lag the scheduler's. So we look again
    /// before one.
    async fn decide(&self, pod: &Pod, fresh: &mut Option<Facts>) -> Decision {
        if self.shutting_down {
            return match pod.is_static() {
                true => Decision::Wait(Vec::new()),
                false => Decision::Reject {
                    reason: "NodeShutdown".into(),
                    message: "the node is shutting down.".into(),
                },
            };
        }
        if let Some(message) = self
            .context
            .pressure
            .current()
            .admission_failure(pod.spec())
            .filter(|_| !pod.is_critical())
        {
            return Decision::Reject {
                reason: plimsoll_node_eviction::REASON.into(),
                message,
            };
        }
        let decision = self.ask(&self.context.facts.borrow(), pod, |node| node.decide(pod));
        let Some(client) = self
            .context
            .client
            .as_ref()
            .filter(|_| matches!(decision, Decision::Reject { .. }))
        else {
            return decision;
        };
        if fresh.is_none() {
            let mut facts = self.context.facts.borrow().clone();
            if let Ok(Ok(node)) = tokio::time::timeout(
                Duration::from_secs(2),
                client.get::<Box<Node>>(&node::path(&self.context)),
            )
            .await
            {
                facts.absorb(&node);
            }
            *fresh = Some(facts);
        }
        match fresh.as_ref().filter(|facts| facts.uid.is_some()) {
            Some(facts) => self.ask(facts, pod, |node| node.decide(pod)),
            None => Decision::Wait(Vec::new()),
        }
    }

    /// Puts a question to the node as it stands without `pod`.
    fn ask<T>(&self, facts: &Facts, pod: &Pod, question: impl FnOnce(&admission::Node) -> T) -> T {
        let uid = pod.uid();
        let others = self.workers.iter().filter(|(other, _)| **other != uid);
        let claims: Vec<_> = others
            .filter_map(|(_, entry)| Some((entry.desired.borrow(), entry.claim.as_ref()?)))
            .collect();
        let holders = claims.iter().map(|(desired, demand)| {
            let ended = desired
                .remote
                .as_ref()
                .is_some_and(|remote| remote.is_final())
                && !desired.pod.is_static();
            let leaving = ended
                || desired.removed
                || desired.verdict.is_some()
                || desired.pod.metadata.deletion_timestamp.is_some();
            Holder {
                pod: &desired.pod,
                demand,
                leaving,
            }
        });
        let version = machine::kernel_version();
        let mut numbers = version
            .split(['.', '-'])
            .map(|number| number.parse().unwrap_or_default());
        question(&admission::Node {
            name: &self.context.settings.node_name,
            facts,
            holders: &holders.collect::<Vec<_>>(),
            unsafe_sysctls: &self.context.settings.allowed_unsafe_sysctls,
            kernel: (
                numbers.next().unwrap_or_default(),
                numbers.next().unwrap_or_default(),
            ),
            strict_groups: self.context.health.borrow().strict_groups == Some(true),
        })
    }

    fn preempt(&self, uid: &Uid) {
        let message = "Preempted in order to admit critical pod";
        if let Some(entry) = self.workers.get(uid) {
            Scope::of(&self.context, &entry.desired.borrow().pod)
                .warn("Preempting", message.into());
        }
        self.end(
            uid,
            Verdict {
                reason: "Preempting".into(),
                message: message.into(),
                grace: None,
                disruption: true,
            },
        );
    }

    /// Gives a running pod the size that its spec asks for, if there is room. True if that changed
    /// what it holds.
    fn resize(&mut self, uid: &Uid) -> bool {
        let Some((wanted, entry)) = self.wanted.get(uid).zip(self.workers.get(uid)) else {
            return false;
        };
        let mut desired = entry.desired.borrow().clone();
        if !desired.admitted || desired.removed {
            return false;
        }
        let asks = entry.claim.is_some() && desired.pod != wanted.pod;
        let pending = match asks {
            true if self.context.pins.is_resized(&desired.pod, &wanted.pod) => Some((
                "Infeasible",
                "Pinned CPUs and memory can't be resized in place".into(),
            )),
            true => self.ask(&self.context.facts.borrow(), &wanted.pod, |node| {
                node.resize(&wanted.pod)
            }),
            false => None,
        };
        let (scope, granted) = (
            Scope::of(&self.context, &wanted.pod),
            asks && pending.is_none(),
        );
        match &pending {
            Some((reason, message)) => {
                self.waiting.insert(uid.clone());
                if desired
                    .resize_pending
                    .as_ref()
                    .is_none_or(|(before, _)| before != reason)
                {
                    scope.warn(
                        format!("Resize{reason}"),
                        format!("Pod resize {reason}: {message}"),
                    );
                }
            }
            None => drop(self.waiting.remove(uid)),
        }
        if granted {
            desired.pod = wanted.pod.clone();
            scope.note("ResizeStarted", "Pod resize started".into());
        }
        desired.resize_pending = pending;
        if let Some(entry) = self.workers.get_mut(uid) {
            entry.claim = entry.claim.take().map(|old| {
                if granted {
                    PodDemand::of(desired.pod.spec())
                } else {
                    old
                }
            });
            publish(&entry.desired, desired);
        }
        granted
    }
}

/// By container.
type Sizes<'a> = HashMap<&'a str, Option<ResourceRequirements>>;

/// The sizes that an earlier agent granted, as the pod's status tells.
fn allocated(status: &PodStatus) -> Sizes<'_> {
    let all = status
        .init_container_statuses
        .iter()
        .chain(&status.container_statuses)
        .flatten();
    let granted = all.filter_map(|own| {
        let resources = own.resources.clone()?;
        let requests = own.allocated_resources.clone().or(resources.requests);
        Some((
            &*own.name,
            Some(ResourceRequirements {
                requests,
                ..resources
            }),
        ))
    });
    granted.collect()
}

/// The pod, with the resources that `sizes` gives for a container in place of those in its spec.
fn with_sizes(pod: &Arc<Pod>, sizes: &Sizes) -> Arc<Pod> {
    let differs = |container: &k8s_openapi::api::core::v1::Container| {
        let resources = sizes.get(&*container.name)?;
        (ResourceAllocation::of_requirements(resources) != ResourceAllocation::of(container))
            .then(|| resources.clone())
    };
    // The API allows no resize of a pod with resources of its own, and a status shows those on its
    // containers.
    if pod.spec().resources.is_some()
        || containers(pod.spec()).all(|container| differs(container).is_none())
    {
        return pod.clone();
    }
    let mut pod = (**pod).clone();
    let spec = pod.spec.get_or_insert_default();
    for container in spec
        .init_containers
        .iter_mut()
        .flatten()
        .chain(&mut spec.containers)
    {
        if let Some(resources) = differs(container) {
            container.resources = resources;
        }
    }
    Arc::new(pod)
}
