//! Telling a pod's owner why it has no node: one condition, and one event with a count.

use std::rc::Rc;
use std::time::Duration;

use jiff::Timestamp;
use plimsoll_api::Error;
use plimsoll_placement::Condition;
use tokio::time::Instant;

use super::{Lane, Term, Timer};
use crate::queue::Ticket;
use crate::writer::{Mark, Note, is_passing};

/// After a conflict, long enough for the watch to bring the pod's new version.
const AFTER_CONFLICT: Duration = Duration::from_millis(200);
const AFTER_FAILURE: Duration = Duration::from_secs(5);

/// A pod has one report under way at most, and of those that pile up behind it only the last is
/// written.
#[derive(Default)]
pub(super) struct Reporting {
    last: Option<Condition>,
    is_due: bool,
    /// In the line of reports, under way, or waiting to be tried again.
    is_busy: bool,
    count: u32,
}

impl Reporting {
    pub fn cancel(&mut self) {
        (self.last, self.is_due) = (None, false);
    }
}

impl Term<'_> {
    /// Unless the pod was told just this last time.
    pub(super) fn report_once(&mut self, ticket: Ticket, reason: &'static str, message: Rc<str>) {
        let last = self
            .pending
            .get(&ticket)
            .and_then(|pending| pending.reporting.last.as_ref());
        if !last.is_some_and(|last| last.reason == reason && last.message == message) {
            self.report(ticket, reason, message);
        }
    }

    pub(super) fn report(&mut self, ticket: Ticket, reason: &'static str, message: Rc<str>) {
        let Some(reporting) = self
            .pending
            .get_mut(&ticket)
            .map(|pending| &mut pending.reporting)
        else {
            return;
        };
        (reporting.last, reporting.is_due) = (
            Some(Condition {
                reason: reason.into(),
                message,
            }),
            true,
        );
        if !std::mem::replace(&mut reporting.is_busy, true) {
            self.unreported.push_back(ticket);
        }
    }

    pub(super) fn send_reports(&mut self) {
        while self.has_room(Lane::Reports) {
            let Some(ticket) = self.unreported.pop_front() else {
                return;
            };
            let Some(pending) = self.pending.get_mut(&ticket) else {
                continue;
            };
            let (reporting, unbound) = (&mut pending.reporting, &pending.unbound);
            reporting.is_busy = std::mem::take(&mut reporting.is_due);
            let Some(condition) = reporting.last.clone().filter(|_| reporting.is_busy) else {
                continue;
            };
            let nominated = self
                .cluster
                .nomination(&pending.pod.uid)
                .map(|node| Box::from(&**node));
            let is_shown =
                unbound.condition.as_deref() == Some(&condition) && unbound.nominated == nominated;
            let (mark, version) = (
                Mark {
                    condition,
                    nominated,
                    is_first: unbound.condition.is_none(),
                },
                unbound.version.clone(),
            );
            let (writer, pod, served, count) = (
                self.writer,
                pending.pod.clone(),
                pending.served,
                reporting.count,
            );
            self.write(Lane::Reports, async move {
                let outcome = async {
                    if !is_shown {
                        writer.mark(&pod, &version, &mark).await?;
                    }
                    let (scheduler, message) = (&served.profile.name, &mark.condition.message);
                    // The condition is what matters. An event that fails isn't written again.
                    let note = Note {
                        scheduler,
                        pod: &pod,
                        at: Timestamp::now(),
                        message,
                    };
                    Ok(writer.complain(note, count).await.unwrap_or(count))
                };
                let outcome = outcome.await;
                move |term: &mut Self| term.reported(ticket, outcome)
            });
        }
    }

    fn reported(&mut self, ticket: Ticket, outcome: Result<u32, Error>) {
        let Some(reporting) = self
            .pending
            .get_mut(&ticket)
            .map(|pending| &mut pending.reporting)
        else {
            return;
        };
        match outcome {
            Ok(count) => reporting.count = count,
            Err(error) if error.code() == Some(409) || is_passing(&error) => {
                reporting.is_due = reporting.last.is_some();
                let pause = if is_passing(&error) {
                    AFTER_FAILURE
                } else {
                    AFTER_CONFLICT
                };
                self.timers
                    .insert((Instant::now() + pause, ticket, Timer::Report));
                return;
            }
            Err(error) if error.code() == Some(404) => {}
            // The server's words name the pod, and would make a line for each.
            Err(error) => {
                tracing::debug!("{error}");
                tracing::warn!(
                    "can't say why a pod waits: the API server answers {}",
                    error.code().unwrap_or_default()
                );
            }
        }
        self.unreported.push_back(ticket);
    }
}
