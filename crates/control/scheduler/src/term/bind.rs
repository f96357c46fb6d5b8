//! From a decision to a bound pod. Its room is held from the start, and given up only when the
//! binding surely failed.

use std::rc::Rc;

use jiff::Timestamp;
use plimsoll_api::Error;
use plimsoll_placement::storage::{Progress, Reservation};
use plimsoll_placement::{Choice, Pod};
use tokio::time::Instant;

use super::{Lane, Pending, Stage, Term, Timer};
use crate::queue::Ticket;
use crate::writer::{Note, is_passing};

/// With this many Scheduled events waiting, bindings wait for them.
pub(super) const MOST_UNANNOUNCED: usize = 20_000;

pub(super) struct Attempt {
    node: Rc<str>,
    reservations: Vec<Reservation>,
    step: Step,
    /// A binding went unanswered, so the pod may be on this node already.
    is_uncertain: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Step {
    Reserving,
    AwaitingVolumes {
        until: Instant,
    },
    Binding,
    /// Before the binding is sent again.
    Pausing,
}

/// A Scheduled event that is still to be written.
pub(super) struct Bound<'a> {
    scheduler: &'a str,
    pod: Rc<Pod>,
    node: Rc<str>,
    at: Timestamp,
}

impl<'a> Term<'a> {
    pub(super) fn place(&mut self, ticket: Ticket, Choice { node, reservations }: Choice) {
        let Some(pending) = self.pending.get_mut(&ticket) else {
            return;
        };
        self.cluster.put_pod(pending.pod.clone(), &node);
        pending.reporting.cancel();
        let attempt = Attempt {
            node: node.clone(),
            reservations: reservations.clone(),
            step: Step::Reserving,
            is_uncertain: false,
        };
        pending.stage = Stage::Placed(Box::new(attempt));
        if reservations.is_empty() {
            return self.bind(ticket);
        }
        reservations
            .iter()
            .for_each(|reservation| self.cluster.assume(reservation, Some(&node)));
        let writer = self.writer;
        self.write(Lane::Placing, async move {
            let outcome = futures::future::try_join_all(
                reservations.iter().map(|it| writer.reserve(it, &node)),
            )
            .await;
            move |term: &mut Self| match outcome {
                Ok(_) => term.await_volumes(ticket),
                Err(error) => term.fail(ticket, format!("binding volumes: {error}")),
            }
        });
    }

    fn attempt(&mut self, ticket: Ticket) -> Option<&mut Attempt> {
        let Stage::Placed(attempt) = &mut self.pending.get_mut(&ticket)?.stage else {
            return None;
        };
        Some(attempt)
    }

    fn await_volumes(&mut self, ticket: Ticket) {
        let Some(until) = self
            .pending
            .get(&ticket)
            .map(|it| Instant::now() + it.served.volume_timeout)
        else {
            return;
        };
        let Some(attempt) = self.attempt(ticket) else {
            return;
        };
        attempt.step = Step::AwaitingVolumes { until };
        self.awaiting_volumes.insert(ticket);
        self.timers.insert((until, ticket, Timer::Resume));
        self.check_volumes(ticket);
    }

    pub(super) fn check_volumes(&mut self, ticket: Ticket) {
        let Some(Stage::Placed(attempt)) = self.pending.get(&ticket).map(|pending| &pending.stage)
        else {
            return;
        };
        let Step::AwaitingVolumes { until } = attempt.step else {
            return;
        };
        let mut is_done = true;
        for reservation in &attempt.reservations {
            match self.cluster.progress(reservation, &attempt.node) {
                Progress::Done => {}
                Progress::Waiting if Instant::now() < until => is_done = false,
                Progress::Waiting => {
                    let claim = &reservation.claim;
                    return self.fail(
                        ticket,
                        format!("binding volumes: the claim {claim:?} wasn't bound in time"),
                    );
                }
                Progress::Failed(why) => {
                    return self.fail(ticket, format!("binding volumes: {why}"));
                }
            }
        }
        if is_done {
            self.awaiting_volumes.remove(&ticket);
            self.bind(ticket);
        }
    }

    fn bind(&mut self, ticket: Ticket) {
        let Some(Pending {
            pod,
            served,
            queued,
            stage: Stage::Placed(attempt),
            ..
        }) = self.pending.get_mut(&ticket).map(Box::as_mut)
        else {
            return;
        };
        attempt.step = Step::Binding;
        let (writer, served, queued, pod, node) = (
            self.writer,
            *served,
            *queued,
            pod.clone(),
            attempt.node.clone(),
        );
        self.write(Lane::Placing, async move {
            let outcome = writer.bind(&pod, &node).await;
            move |term: &mut Self| match outcome {
                Ok(()) => term.bound(
                    Bound {
                        scheduler: &served.profile.name,
                        pod,
                        node,
                        at: Timestamp::now(),
                    },
                    queued,
                ),
                Err(error) => term.refused(ticket, &error),
            }
        });
    }

    fn bound(&mut self, bound: Bound<'a>, queued: Instant) {
        self.metrics.figures().scheduled_after(queued.elapsed());
        self.unannounced.push_back(bound);
    }

    /// The API shows the pod on a node.
    pub(super) fn confirmed(
        &mut self,
        Pending {
            pod,
            served,
            queued,
            stage,
            ..
        }: Pending<'a>,
        node: &str,
    ) {
        let Stage::Placed(attempt) = stage else {
            return;
        };
        if *attempt.node != *node {
            self.release_volumes(&attempt);
        } else if attempt.is_uncertain && attempt.step == Step::Pausing {
            self.bound(
                Bound {
                    scheduler: &served.profile.name,
                    pod,
                    node: attempt.node,
                    at: Timestamp::now(),
                },
                queued,
            );
        }
    }

    fn refused(&mut self, ticket: Ticket, error: &Error) {
        let Some(attempt) = self.attempt(ticket) else {
            return;
        };
        attempt.is_uncertain |= is_passing(error) && !matches!(error.code(), Some(401 | 429));
        // A pod that is gone or bound will show as such on the watch before the pause is over.
        let is_moot = matches!(error.code(), Some(404 | 409));
        if is_passing(error) || (is_moot && attempt.is_uncertain) {
            attempt.step = Step::Pausing;
            self.pause(ticket);
        } else {
            self.give_up(ticket);
        }
        if !is_moot {
            self.complain(ticket, format!("binding: {error}"));
        }
    }

    fn fail(&mut self, ticket: Ticket, message: String) {
        self.give_up(ticket);
        self.complain(ticket, message);
    }

    fn complain(&mut self, ticket: Ticket, message: String) {
        self.metrics.figures().errors += 1;
        self.report_once(ticket, "SchedulerError", message.into());
    }

    fn give_up(&mut self, ticket: Ticket) {
        let Some(pending) = self.pending.get_mut(&ticket) else {
            return;
        };
        self.cluster.remove_pod(&pending.pod.uid);
        if let Stage::Placed(attempt) = std::mem::replace(&mut pending.stage, Stage::Resting) {
            self.release_volumes(&attempt);
        }
        self.awaiting_volumes.remove(&ticket);
        self.pause(ticket);
    }

    pub(super) fn release_volumes(&mut self, attempt: &Attempt) {
        attempt
            .reservations
            .iter()
            .for_each(|reservation| self.cluster.assume(reservation, None));
    }

    fn pause(&mut self, ticket: Ticket) {
        let (Some(pending), pacing) = (self.pending.get_mut(&ticket), self.settings.pacing) else {
            return;
        };
        let pause =
            (pacing.first_pause * (1 << pending.failures.min(16))).min(pacing.longest_pause);
        pending.failures += 1;
        self.resting.insert(ticket);
        self.timers
            .insert((Instant::now() + pause, ticket, Timer::Resume));
    }

    pub(super) fn resume(&mut self, ticket: Ticket) {
        let Some(pending) = self.pending.get(&ticket) else {
            return;
        };
        match &pending.stage {
            Stage::Resting => self.enqueue(ticket),
            Stage::Placed(attempt) if attempt.step != Step::Pausing => self.check_volumes(ticket),
            Stage::Placed(attempt)
                if self
                    .cluster
                    .still_admits(&self.question(pending), &attempt.node) =>
            {
                self.resting.remove(&ticket);
                self.bind(ticket);
            }
            Stage::Placed(_) => self.give_up(ticket),
            Stage::Gated | Stage::Queued => {}
        }
    }

    pub(super) fn send_events(&mut self) {
        while self.has_room(Lane::Events) {
            let Some(Bound {
                scheduler,
                pod,
                node,
                at,
            }) = self.unannounced.pop_front()
            else {
                return;
            };
            let writer = self.writer;
            self.write(Lane::Events, async move {
                let message = &format!(
                    "Successfully assigned {}/{} to {node}",
                    pod.namespace(),
                    pod.name
                );
                writer
                    .announce(
                        Note {
                            scheduler,
                            pod: &pod,
                            at,
                            message,
                        },
                        "Scheduled",
                        "Binding",
                    )
                    .await;
                |_: &mut Self| {}
            });
        }
    }
}
