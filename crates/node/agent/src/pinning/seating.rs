//! A container's way in: its place is fixed, and its CPUs cleared, before it is created.

use std::{sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::Container;
use plimsoll_cri::v1::{ContainerConfig, LinuxContainerResources};
use plimsoll_model::Uid;
use plimsoll_node_pod::PodExt;

use super::{
    book::{Place, Seat},
    mover,
};
use crate::{
    context::{Context, Scope},
    spec::resources,
};

/// After this long the container's status says what it waits for.
const CLEARING: Duration = Duration::from_secs(15);

/// Holds a container's seat from before it is created until it has started.
pub struct Ticket {
    context: Arc<Context>,
    uid: Uid,
    container: String,
    /// `None` where the node hands out nothing to it.
    pub resources: Option<LinuxContainerResources>,
}

impl Ticket {
    pub async fn take(scope: &Scope, container: &Container) -> Result<Self, String> {
        let (pins, uid, name) = (&scope.context.pins, scope.pod.uid(), &container.name);
        let mut ticket = Self {
            context: scope.context.clone(),
            uid: uid.clone(),
            container: name.clone(),
            resources: None,
        };
        if !pins.book.borrow().tracks(&uid) {
            return Ok(ticket);
        }
        // Its last run has ended, even if that one was removed before anyone saw it.
        pins.edit(|book| book.vacate(|seat| (&seat.uid, &seat.container) == (&uid, name)));
        pins.book.borrow().lack(&uid, name).map_or(Ok(()), Err)?;
        let quota = resources::quota_of(&scope.pod, container, &scope.context.settings);
        let seat = Seat {
            uid: uid.clone(),
            container: name.clone(),
            id: None,
            place: Place::default(),
            sure: true,
            quota,
        };
        let place = pins.book.borrow().place(&seat);
        ticket.resources = Some(mover::update(&seat, &place));
        pins.edit(|book| book.seats.push(Seat { place, ..seat }));

        let mut book = pins.book.subscribe();
        let cleared = async {
            book.wait_for(|book| book.intruder(&uid, name).is_none())
                .await
                .map(drop)
        };
        let _ = tokio::time::timeout(CLEARING, cleared).await;
        let intruder = book
            .borrow()
            .intruder(&uid, name)
            .map(|seat| format!("container {} of pod {}", seat.container, seat.uid));
        intruder.map_or(Ok(ticket), |other| {
            Err(format!("waiting for {other} to leave its CPUs"))
        })
    }

    pub fn fit(&self, config: &mut ContainerConfig) {
        if let Some((own, all)) = self
            .resources
            .as_ref()
            .zip(config.linux.as_mut().and_then(|it| it.resources.as_mut()))
        {
            (all.cpuset_cpus, all.cpuset_mems) = (own.cpuset_cpus.clone(), own.cpuset_mems.clone());
            all.cpu_quota = if own.cpu_quota < 0 {
                own.cpu_quota
            } else {
                all.cpu_quota
            };
        }
    }

    fn holds(&self, seat: &Seat) -> bool {
        seat.id.is_none() && seat.uid == self.uid && seat.container == self.container
    }

    /// The runtime was asked to start it, so it may run from now on.
    pub fn punch(self, id: &str) {
        if self.resources.is_some() {
            self.context.pins.edit(|book| {
                book.seats
                    .iter_mut()
                    .filter(|seat| self.holds(seat))
                    .for_each(|seat| seat.id = Some(id.into()))
            });
        }
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        if self.resources.is_some() {
            self.context
                .pins
                .edit(|book| book.vacate(|seat| self.holds(seat)));
        }
    }
}
