//! Where a pod stands in its life. The plan and the status both read it from here, so they can't
//! disagree.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use plimsoll_node_pod::{ContainerKind, PodContainer, PodExt};

use super::observed::{Instance, Observed, State};
use crate::spec::resources::ResourceAllocation;

const FIRST_BACK_OFF: Duration = Duration::from_secs(10);
/// A run this long wipes out the crashes before it.
const GOOD_RUN: Duration = Duration::from_secs(600);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Succeeded,
    Failed,
}

/// The pause before a container runs again.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct BackOff {
    pub length: Duration,
    pub until: Timestamp,
}

pub struct Lifecycle<'a> {
    pub pod: &'a Pod,
    pub observed: &'a Observed,
}

impl<'a> Lifecycle<'a> {
    fn policy(&self) -> &str {
        self.pod
            .spec()
            .restart_policy
            .as_deref()
            .unwrap_or("Always")
    }

    fn mains(&self) -> impl Iterator<Item = PodContainer<'a>> + use<'a> {
        self.pod
            .all_containers()
            .filter(|member| member.kind == ContainerKind::Regular)
    }

    /// The container's latest run, if that was in the newest sandbox.
    pub fn here(&self, member: &PodContainer) -> Option<&'a Instance> {
        let sandbox = self.observed.sandboxes.first()?;
        self.observed
            .latest(member.name())
            .filter(|run| run.sandbox == sandbox.id)
    }

    /// Why a run no longer fits its container's spec, in a way that only a new run mends.
    pub fn outdated(&self, member: &PodContainer, run: &Instance) -> Option<&'static str> {
        if matches!(member.kind, ContainerKind::Regular | ContainerKind::Sidecar)
            && run.image != member.image()
        {
            return Some("definition changed");
        }
        let policies = plimsoll_model::items(&member.container.resize_policy).iter();
        let mut restarting = policies.filter(|policy| policy.restart_policy == "RestartContainer");
        let resized = restarting.any(|policy| {
            run.notes.size.changes(
                &ResourceAllocation::of(&member.container),
                &policy.resource_name,
            )
        });
        (resized && !run.gone).then_some("resize requires restart")
    }

    /// Whether a container that has ended is to run again, as long as its pod goes on.
    pub fn restarts(&self, member: &PodContainer, run: &Instance) -> bool {
        // One that we stopped ourselves hasn't finished its work, whatever it exits with.
        let succeeded =
            run.exit().is_some_and(|exit| exit.code == 0) && run.notes.stopping_since.is_none();
        match (member.kind, self.policy()) {
            (ContainerKind::Ephemeral, _) => false,
            (ContainerKind::Sidecar, _) | (ContainerKind::Regular, "Always") => true,
            (ContainerKind::Regular, "Never") => {
                run.notes.stopping_since.is_some() && self.outdated(member, run).is_some()
            }
            (_, "Never") => false,
            _ => !succeeded,
        }
    }

    /// Whether the container runs again although the API would take its end for final, and refuse
    /// any later state.
    pub fn restarts_unexpectedly(&self, member: &PodContainer, run: &Instance) -> bool {
        let looks_final = match self.policy() {
            "Never" => true,
            "OnFailure" => run.exit().is_some_and(|exit| exit.code == 0),
            _ => false,
        };
        looks_final && member.kind != ContainerKind::Sidecar && self.restarts(member, run)
    }

    /// How many short runs the next run will have had before it.
    pub fn crashes(&self, member: &PodContainer, run: &Instance) -> u32 {
        let lasted = run
            .started_at
            .zip(run.exit().and_then(|exit| exit.at))
            .map(|(start, end)| end.duration_since(start));
        let good = lasted.is_some_and(|lasted| lasted.unsigned_abs() >= GOOD_RUN);
        if run.image != member.image() || self.outdated(member, run).is_some() {
            0
        } else if good {
            1
        } else {
            run.crashes.saturating_add(1)
        }
    }

    /// The first restart comes at once. Later ones wait twice as long each time, up to `cap`.
    pub fn back_off(
        &self,
        member: &PodContainer,
        run: &Instance,
        cap: Duration,
        now: Timestamp,
    ) -> Option<BackOff> {
        let doublings = self.crashes(member, run).checked_sub(2)?;
        let length = FIRST_BACK_OFF
            .saturating_mul(2u32.saturating_pow(doublings))
            .min(cap);
        // An end in the future means that the clock was set back.
        let until = run
            .exit()?
            .at
            .filter(|end| *end <= now)?
            .checked_add(length)
            .ok()?;
        (now < until).then_some(BackOff { length, until })
    }

    /// The time before which no new sandbox is made. The first replacement comes at once, and so
    /// does that of a sandbox that lasted. A pod whose sandboxes never work would otherwise keep
    /// the runtime busy.
    pub fn sandbox_back_off(&self, now: Timestamp) -> Option<Timestamp> {
        let last = self
            .observed
            .sandboxes
            .first()
            .filter(|last| last.created_at <= now)?;
        let length = Duration::from_secs(2u64.saturating_pow(last.attempt.checked_sub(1)?))
            .min(FIRST_BACK_OFF);
        last.created_at
            .checked_add(length)
            .ok()
            .filter(|until| now < *until)
    }

    /// Whether the run is past its postStart hook.
    pub fn is_up(&self, member: &PodContainer, run: &Instance) -> bool {
        let hook = member
            .container
            .lifecycle
            .as_ref()
            .is_some_and(|hooks| hooks.post_start.is_some());
        run.state == State::Running && (run.notes.post_start_done || !hook)
    }

    /// Whether the run is past its startup probe too.
    pub fn has_started(&self, member: &PodContainer, run: &Instance) -> bool {
        self.is_up(member, run)
            && (member.container.startup_probe.is_none() || run.notes.started == Some(true))
    }

    pub fn is_ready(&self, member: &PodContainer, run: &Instance) -> bool {
        match member.kind {
            ContainerKind::Ephemeral => false,
            ContainerKind::Init => run.exit().is_some_and(|exit| exit.code == 0),
            ContainerKind::Regular | ContainerKind::Sidecar => {
                self.has_started(member, run)
                    && self
                        .observed
                        .sandbox()
                        .is_some_and(|sandbox| sandbox.id == run.sandbox)
                    && (member.container.readiness_probe.is_none() || run.notes.ready == Some(true))
            }
        }
    }

    /// The place among the pod's containers of the init container that holds up the rest. `None`
    /// once none does.
    pub fn initialising(&self) -> Option<usize> {
        let members: Vec<_> = self
            .pod
            .all_containers()
            .filter(|member| member.kind != ContainerKind::Ephemeral)
            .collect();
        // All before the furthest one that has run were done, even if they have since crashed or
        // been removed.
        let furthest = members
            .iter()
            .rposition(|member| self.here(member).is_some())
            .unwrap_or(0);
        let holds_up = |member: &PodContainer| match member.kind {
            ContainerKind::Init => !self
                .here(member)
                .is_some_and(|run| self.is_ready(member, run)),
            ContainerKind::Sidecar => !self
                .here(member)
                .is_some_and(|run| self.has_started(member, run)),
            _ => false,
        };
        members
            .iter()
            .enumerate()
            .skip(furthest)
            .find(|(_, member)| holds_up(member))
            .map(|(place, _)| place)
    }

    pub fn has_ever_run_main(&self) -> bool {
        self.mains()
            .any(|member| self.observed.latest(member.name()).is_some())
    }

    pub fn has_run_every_main(&self) -> bool {
        self.mains()
            .all(|member| self.observed.latest(member.name()).is_some())
    }

    /// `Some` once the pod has nothing more to run.
    pub fn outcome(&self) -> Option<Outcome> {
        let is_over = |member: &PodContainer| {
            self.observed
                .latest(member.name())
                .is_some_and(|run| run.exit().is_some() && !self.restarts(member, run))
        };
        let failed_init = |member: PodContainer| {
            member.kind == ContainerKind::Init
                && is_over(&member)
                && self
                    .observed
                    .latest(member.name())
                    .is_some_and(|run| !self.is_ready(&member, run))
        };
        // A new sandbox would run the init containers again, and the others too.
        let homeless = self.policy() == "Never"
            && self.observed.sandbox().is_none()
            && self.observed.instances.iter().any(|run| !run.is_abortive());
        let over = homeless
            || self.mains().all(|member| is_over(&member))
            || self.pod.all_containers().any(failed_init);
        over.then(|| self.result())
    }

    /// How the pod did, if it ends now.
    pub fn result(&self) -> Outcome {
        let code = |member: PodContainer| {
            self.observed
                .latest(member.name())
                .and_then(Instance::exit)
                .map(|exit| exit.code)
        };
        if self.mains().all(|member| code(member) == Some(0)) {
            Outcome::Succeeded
        } else {
            Outcome::Failed
        }
    }
}
