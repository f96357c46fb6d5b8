//! Runs the tasks that watch a pod's running parts: for their exit, their probes, the growth of
//! their logs and OOM kills in them.

use std::{any::Any, collections::HashMap, sync::Arc};

use plimsoll_base::task::Task;
use plimsoll_model::Qos;
use plimsoll_node_logs::LogRotator;
use plimsoll_node_pod::{PodEvents, PodExt, downward::Addresses};
use plimsoll_node_stats::StatsProvider;

use super::message::{Inbox, Message};
use crate::{
    pod::{
        observed::{ContainerRun, ContainerRunState, OOM_KILLED},
        plan::plan_probes,
        probes::{ProbeKind, ProbeWorker},
        state::PodState,
    },
    runtime::{InstrumentedRuntime, processes},
};

/// Starts monitors for any of the node's pods.
pub struct MonitorStarter {
    pub runtime: InstrumentedRuntime,
    /// `None` if logs aren't rotated.
    pub rotator: Option<LogRotator>,
    pub stats: Arc<StatsProvider>,
}

#[derive(PartialEq, Eq, Hash)]
enum MonitorKind {
    Exit,
    LogSize,
    OomKills,
    /// A probe starts afresh when the pod's address changes, as a host-network pod's may.
    Probe {
        kind: ProbeKind,
        pod_ip: String,
    },
}

/// The ID of a sandbox or a container, and what is watched about it.
type MonitorKey = (String, MonitorKind);
/// A monitor works for as long as its guard lives.
type Guard = Box<dyn Any + Send + Sync>;

/// The monitors of one pod.
pub struct Monitors {
    starter: Arc<MonitorStarter>,
    inbox: Inbox,
    running: Vec<(MonitorKey, Guard)>,
}

impl Monitors {
    pub fn new(starter: &Arc<MonitorStarter>, inbox: &Inbox) -> Self {
        Self {
            starter: starter.clone(),
            inbox: inbox.clone(),
            running: Vec::new(),
        }
    }

    /// Starts and ends monitors to match what runs.
    pub fn sync(&mut self, state: &PodState, events: &PodEvents, addresses: &Addresses) {
        let Self {
            starter,
            inbox,
            running,
        } = self;
        // Those that are still in here at the end are dropped, which ends them.
        let mut old: HashMap<_, _> = running.drain(..).collect();
        let mut ensure = |id: &str, kind, start: &dyn Fn() -> Guard| {
            let key = (id.to_owned(), kind);
            let guard = old.remove(&key).unwrap_or_else(start);
            running.push((key, guard));
        };

        for sandbox in &state.observed.sandboxes {
            // A runtime may run a sandbox without any process, and then it can't die by itself.
            if sandbox.ready && sandbox.pid.is_some() {
                ensure(&sandbox.id, MonitorKind::Exit, &|| {
                    watch_exit(&sandbox.id, sandbox.pid, inbox)
                });
            }
        }
        let containers = state.pod().containers_by_name();
        let pod_ip = addresses.pod.first().map_or("", String::as_str);
        for run in state
            .observed
            .runs
            .iter()
            .filter(|run| run.state == ContainerRunState::Running)
        {
            ensure(&run.id, MonitorKind::Exit, &|| {
                watch_exit(&run.id, run.pid, inbox)
            });
            if let Some(rotator) = &starter.rotator {
                ensure(&run.id, MonitorKind::LogSize, &|| {
                    Box::new(rotator.track(&run.id, &run.log_path))
                });
            }
            ensure(&run.id, MonitorKind::OomKills, &|| {
                starter.watch_oom_kills(run, events)
            });
            let Some(container) = containers.get(&*run.name) else {
                continue;
            };
            for kind in plan_probes(state.lifecycle(), container, run) {
                let monitor = MonitorKind::Probe {
                    kind,
                    pod_ip: pod_ip.into(),
                };
                ensure(&run.id, monitor, &|| {
                    starter.probe(kind, run, pod_ip, events, inbox)
                });
            }
        }
        running.shrink_to_fit();
    }
}

fn watch_exit(id: &str, pid: Option<i32>, inbox: &Inbox) -> Guard {
    let id = id.to_owned();
    let inbox = inbox.clone();
    Box::new(Task::spawn(async move {
        processes::wait_for_exit(&id, pid).await;
        let _ = inbox.send(Message::MayHaveExited(id));
    }))
}

impl MonitorStarter {
    fn probe(
        &self,
        kind: ProbeKind,
        run: &ContainerRun,
        pod_ip: &str,
        events: &PodEvents,
        inbox: &Inbox,
    ) -> Guard {
        let worker = ProbeWorker {
            kind,
            container_id: run.id.clone(),
            pod_ip: pod_ip.into(),
            started_at: run.started_at.unwrap_or_default(),
            was_ready: run.tracked.adopted && run.tracked.ready == Some(true),
            events: events.for_container(&run.name),
            runtime: self.runtime.clone(),
            stats: self.stats.clone(),
        };
        let id = run.id.clone();
        let inbox = inbox.clone();
        Box::new(Task::spawn(worker.run(move |passed| {
            let id = id.clone();
            let _ = inbox.send(Message::Probed { id, kind, passed });
        })))
    }

    /// A pod's status tells only of a container that ends. This records an event when a process is
    /// killed in a container that goes on.
    fn watch_oom_kills(&self, run: &ContainerRun, events: &PodEvents) -> Guard {
        let pod = events.pod();
        let Some(cgroup) = self.stats.reader.pod(Qos::of(pod.spec()), &pod.uid()) else {
            return Box::new(());
        };
        let events = events.for_container(&run.name);
        let report = move |count| {
            let victims = match count {
                1 => "a process".into(),
                _ => format!("{count} processes"),
            };
            let name = events.container().unwrap_or_default();
            let message =
                format!("The kernel killed {victims} in container {name} for lack of memory");
            events.warning(OOM_KILLED, message);
        };
        let id = run.id.clone();
        let is_adopted = run.tracked.adopted;
        Box::new(Task::spawn(async move {
            plimsoll_node_stats::oom::watch(cgroup, id, is_adopted, report).await;
        }))
    }
}
