//! The tasks that watch a pod's live parts: for their exit, their health, their logs' growth and kills in them.

use std::any::Any;

use plimsoll_model::Qos;
use tokio::sync::mpsc;

use super::{
    kills,
    lifecycle::Lifecycle,
    observed::{Instance, Observed, State},
    probes::{Kind, Prober},
    worker::Message,
};
use crate::{context::Scope, manifest::Manifest, runtime::exits, task::Task};

#[derive(Clone, Copy, PartialEq)]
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
    pub fn follow(&mut self, scope: &Scope, observed: &Observed, ip: &str, inbox: &mpsc::UnboundedSender<Message>) {
        let mut old = std::mem::take(&mut self.0);
        let mut want = |id: &str, duty, start: &dyn Fn() -> Box<dyn Any + Send + Sync>| {
            let kept = old.iter().position(|(of, kind, _)| (of.as_str(), *kind) == (id, duty));
            self.0.push(kept.map_or_else(|| (id.into(), duty, start()), |index| old.swap_remove(index)));
        };
        let exit = |id: &str, pid| -> Box<dyn Any + Send + Sync> {
            let inbox = inbox.clone();
            Box::new(Task::spawn(exits::watch(id.into(), pid, move || drop(inbox.send(Message::Look)))))
        };
        for sandbox in observed.sandboxes.iter().filter(|sandbox| sandbox.ready) {
            // A runtime may run a sandbox without any process, and then it can't die by itself.
            if sandbox.pid.is_some() {
                want(&sandbox.id, Duty::Exit, &|| exit(&sandbox.id, sandbox.pid));
            }
        }
        for run in observed.instances.iter().filter(|run| run.state == State::Running) {
            want(&run.id, Duty::Exit, &|| exit(&run.id, run.pid));
            want(&run.id, Duty::Log, &|| Box::new(scope.context.rotator.track(&run.id, &run.log)));
            want(&run.id, Duty::Kills, &|| {
                Box::new(Task::spawn(report_kills(scope.container(&run.name), run.id.clone(), run.notes.adopted)))
            });
            for kind in probes_due(scope, observed, run) {
                // A prober is replaced when the address changes, as a host-network pod's may.
                want(&format!("{} {ip}", run.id), Duty::Probe(kind), &|| {
                    let (id, inbox) = (run.id.clone(), inbox.clone());
                    let prober = Prober {
                        scope: scope.container(&run.name),
                        kind,
                        id: id.clone(),
                        in_flight: Default::default(),
                        ip: ip.into(),
                        started_at: run.started_at.unwrap_or_default(),
                        settled: run.notes.adopted && run.notes.ready == Some(true),
                    };
                    Box::new(Task::spawn(
                        prober.run(move |passed| drop(inbox.send(Message::Probed(id.clone(), kind, passed)))),
                    ))
                });
            }
        }
        self.0.shrink_to_fit();
    }
}

/// The status tells only of a container that ends. This tells of a process that is killed in one that goes on.
async fn report_kills(scope: Scope, id: String, adopted: bool) {
    let Some(group) = scope.context.stats.reader.pod(Qos::of(scope.pod.spec()), &scope.pod.uid()) else { return };
    let report = |count| {
        let whom = if count == 1 { "a process".into() } else { format!("{count} processes") };
        let name = scope.container.as_deref().unwrap_or_default();
        scope.warn(kills::REASON, format!("The kernel killed {whom} in container {name} for lack of memory"));
    };
    plimsoll_node_stats::oom::watch(group, id, adopted, report).await;
}

fn probes_due(scope: &Scope, observed: &Observed, run: &Instance) -> Vec<Kind> {
    let life = Lifecycle { pod: &scope.pod, observed };
    let Some(member) = scope.pod.member(&run.name).filter(|member| life.is_up(member, run)) else { return Vec::new() };
    let (started, stopping) = (life.has_started(&member, run), run.notes.stopping_since.is_some());
    let kinds =
        [(Kind::Startup, !started && !stopping), (Kind::Readiness, started), (Kind::Liveness, started && !stopping)];
    kinds.into_iter().filter(|(kind, due)| *due && kind.of(&member.container).is_some()).map(|(kind, _)| kind).collect()
}
