//! One try to find a pod a node, or else room to be made, or else the reason why not.

use std::rc::Rc;
use std::time::Duration;

use jiff::Timestamp;
use plimsoll_placement::{Diagnosis, Hints, Pod, Preemption, Question, preempt};
use tokio::time::Instant;

use super::{Lane, Pending, Stage, Term};
use crate::config::Served;
use crate::queue::{Ticket, Verdict};
use crate::writer::is_passing;

const UNSCHEDULABLE: &str = "Unschedulable";

impl<'a> Term<'a> {
    pub(super) fn question(&self, pending: &Pending) -> Rc<Question> {
        Rc::new(Question::new(
            &self.cluster,
            &pending.pod,
            &pending.unbound.wishes,
            &pending.served.profile,
        ))
    }

    pub(super) fn decide(&mut self, ticket: Ticket) {
        let Some(pending) = self.pending.get(&ticket) else {
            return;
        };
        let (question, pod, served) = (self.question(pending), pending.pod.clone(), pending.served);
        if let Some(message) = self.queue.join(ticket, &question) {
            return self.report_once(ticket, UNSCHEDULABLE, message);
        }
        if let Some(choice) = self.placer.choose(&self.cluster, &question) {
            tracing::debug!("{}/{} goes to {}", pod.namespace(), pod.name, choice.node);
            self.queue.remove(ticket);
            return self.place(ticket, choice);
        }
        self.metrics.figures().unschedulable += 1;
        let diagnosis = Diagnosis::new(&self.cluster, &question);
        let (mut message, mut hints, mut until) = (diagnosis.to_string(), diagnosis.hints(), None);
        let (now, nominated) = (
            Timestamp::now().as_second(),
            self.cluster.nomination(&pod.uid).cloned(),
        );
        match (served.profile.preempts && diagnosis.has_nodes())
            .then(|| preempt(&self.cluster, &question, now))
        {
            Some(Ok(preemption)) => {
                until = Some(
                    Instant::now()
                        + Duration::from_secs((preemption.until - now).clamp(1, 3600) as u64),
                );
                hints = hints.and(Hints::ROOM);
                self.make_room(ticket, &pod, served, preemption);
            }
            refused => {
                message.extend(
                    refused
                        .and_then(Result::err)
                        .map(|why| format!(" preemption: {why}")),
                );
                self.cluster.withdraw(&pod.uid);
            }
        }
        tracing::debug!("{}/{} waits: {message}", pod.namespace(), pod.name);
        // A nominee's question is its own.
        let has_moved = nominated.as_ref() != self.cluster.nomination(&pod.uid);
        let Some(question) = self
            .pending
            .get(&ticket)
            .map(|pending| self.question(pending))
        else {
            return;
        };
        let message = Rc::<str>::from(message);
        let mut to_tell = self.queue.park(
            ticket,
            &question,
            Verdict {
                message: message.clone(),
                hints,
                until,
            },
            Instant::now(),
        );
        to_tell.extend(has_moved.then_some(ticket));
        to_tell
            .into_iter()
            .for_each(|ticket| self.report(ticket, UNSCHEDULABLE, message.clone()));
    }

    fn make_room(
        &mut self,
        ticket: Ticket,
        pod: &Rc<Pod>,
        served: &'a Served,
        preemption: Preemption,
    ) {
        for displaced in self.cluster.begin(pod, &preemption) {
            if let Some(&ticket) = self.tickets.get(&displaced.uid) {
                self.enqueue(ticket);
            }
        }
        let mut figures = self.metrics.figures();
        figures.preemptions += u64::from(!preemption.victims.is_empty());
        figures.victims += preemption.victims.len() as u64;
        for victim in preemption.victims {
            let (writer, pod, node) = (self.writer, pod.clone(), preemption.node.clone());
            self.write(Lane::Placing, async move {
                let outcome = writer
                    .preempt(&served.profile.name, &victim, &pod, &node)
                    .await;
                move |term: &mut Self| {
                    let Some(error) = outcome.err().filter(|error| error.code() != Some(404))
                    else {
                        return;
                    };
                    tracing::warn!("can't preempt a pod: {error}");
                    term.cluster.exit_failed(
                        &victim.uid,
                        (!is_passing(&error)).then(|| Timestamp::now().as_second()),
                    );
                    if term
                        .pending
                        .get(&ticket)
                        .is_some_and(|pending| matches!(pending.stage, Stage::Queued))
                    {
                        term.enqueue(ticket);
                    }
                }
            });
        }
    }
}
