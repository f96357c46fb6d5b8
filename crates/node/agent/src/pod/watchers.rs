//! The tasks that watch a pod's live parts: for their exit, their health, their logs' growth and
//! kills in them.

use std::{any::Any, collections::HashMap};

use plimsoll_base::task::Task;
use plimsoll_model::Qos;
use plimsoll_node_pod::{PodContainer, PodExt};
use tokio::sync::mpsc;

use super::{
    kills,
    lifecycle::Lifecycle,
    observed::{Instance, Observed, State},
    probes::{Kind, Prober},
    worker::Message,
};
use crate::{context::Scope, runtime::exits};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Duty {
    Exit,
    Log,
    Kills,
    Probe(Kind),
}

/// Each entry works for as long as its guard lives.
#[derive(Default)]
pub struct Watchers(Vec<(String, Duty, Box<dyn Any + Send + Sync>)>);

impl Watchers {
    /// Starts and ends watchers to match what runs. `ip` is where probes go.
    pub fn follow(
        &mut self,
        scope: &Scope,
        observed: &Observed,
        ip: &str,
        inbox: &mpsc::UnboundedSender<Message>,
    ) {
        let mut old: HashMap<_, _> = self
            .0
            .drain(..)
            .map(|(id, duty, guard)| ((id, duty), guard))
            .collect();
        let mut want = |id: &str, duty, start: &dyn Fn() -> Box<dyn Any + Send + Sync>| {
            let ((id, _), guard) = old
                .remove_entry(&(id.into(), duty))
                .unwrap_or_else(|| ((id.into(), duty), start()));
            self.0.push((id, duty, guard));
        };
        let exit = |id: &str, pid| -> Box<dyn Any + Send + Sync> {
            let (id, inbox) = (id.to_owned(), inbox.clone());
            Box::new(Task::spawn(async move {
                exits::may_have_ended(&id, pid).await;
                let _ = inbox.send(Message::MayHaveEnded(id));
            }))
        };
        let (life, members) = (
            Lifecycle {
                pod: &scope.pod,
                observed,
            },
            scope.pod.containers_by_name(),
        );
        for sandbox in observed.sandboxes.iter().filter(|sandbox| sandbox.ready) {
            // A runtime may run a sandbox without any process, and then it can't die by itself.
            if sandbox.pid.is_some() {
                want(&sandbox.id, Duty::Exit, &|| exit(&sandbox.id, sandbox.pid));
            }
        }
        for run in observed
            .instances
            .iter()
            .filter(|run| run.state == State::Running)
        {
            want(&run.id, Duty::Exit, &|| exit(&run.id, run.pid));
            want(&run.id, Duty::Log, &|| {
                Box::new(scope.context.rotator.track(&run.id, &run.log))
            });
            want(&run.id, Duty::Kills, &|| {
                Box::new(Task::spawn(report_kills(
                    scope.container(&run.name),
                    run.id.clone(),
                    run.notes.adopted,
                )))
            });
            for kind in probes_due(&life, members.get(&*run.name), run) {
                // A prober is replaced when the address changes, as a host-network pod's may.
                want(&format!("{} {ip}", run.id), Duty::Probe(kind), &|| {
                    let (id, inbox) = (run.id.clone(), inbox.clone());
                    let prober = Prober {
                        scope: scope.container(&run.name),
                        kind,
                        id: id.clone(),
                        ip: ip.into(),
                        started_at: run.started_at.unwrap_or_default(),
                        settled: run.notes.adopted && run.notes.ready == Some(true),
                    };
                    Box::new(Task::spawn(prober.run(move |passed| {
                        drop(inbox.send(Message::Probed(id.clone(), kind, passed)))
                    })))
                });
            }
        }
        self.0.shrink_to_fit();
    }
}

/// The status tells only of a container that ends. This tells of a process that is killed in one
/// that goes on.
async fn report_kills(scope: Scope, id: String, adopted: bool) {
    let Some(group) = scope
        .context
        .stats
        .reader
        .pod(Qos::of(scope.pod.spec()), &scope.pod.uid())
    else {
        return;
    };
    let report = |count| {
        let whom = if count == 1 {
            "a process".into()
        } else {
            format!("{count} processes")
        };
        let name = scope.container.as_deref().unwrap_or_default();
        scope.warn(
            kills::REASON,
            format!("The kernel killed {whom} in container {name} for lack of memory"),
        );
    };
    plimsoll_node_stats::oom::watch(group, id, adopted, report).await;
}

fn probes_due(life: &Lifecycle, member: Option<&PodContainer>, run: &Instance) -> Vec<Kind> {
    let Some(member) = member.filter(|member| life.is_up(member, run)) else {
        return Vec::new();
    };
    let (started, stopping) = (
        life.has_started(member, run),
        run.notes.stopping_since.is_some(),
    );
    let kinds = [
        (Kind::Startup, !started && !stopping),
        (Kind::Readiness, started),
        (Kind::Liveness, started && !stopping),
    ];
    kinds
        .into_iter()
        .filter(|(kind, due)| *due && kind.of(&member.container).is_some())
        .map(|(kind, _)| kind)
        .collect()
}
