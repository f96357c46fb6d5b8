//! Tests the pod manager with workers that do nothing.

use std::sync::Arc;

use k8s_openapi::api::core::v1::{Node, Pod};
use plimsoll_api::{WatchEvent, events::Recorder};
use plimsoll_cri::RuntimeClient;
use plimsoll_model::{Resources, Uid};
use plimsoll_node_config::KubeletFlags;
use plimsoll_node_eviction::PressureConditions;
use plimsoll_node_pod::Paths;
use plimsoll_node_server::PodView;
use serde_json::{from_value, json};
use tokio::sync::watch;

use super::{Admitter, PodManager, Workers, channel, handle::Message};
use crate::{
    node::LocalNode,
    pinning::ResourceManager,
    pod::{DesiredPod, KillRequest, worker::WorkerProgress},
    runtime::relist::PodFinder,
};

/// A pod whose UID and name are `name`, and which requests `cpu`.
pub fn pod(name: &str, cpu: &str) -> Pod {
    let container = json!({"name": "c", "resources": {"requests": {"cpu": cpu}}});
    let pod = json!({
        "metadata": {"uid": name, "name": name},
        "spec": {"priority": 0, "containers": [container]},
    });
    from_value(pod).unwrap()
}

pub fn node_with_two_cpus() -> LocalNode {
    let mut node = LocalNode::default();
    node.capacity = Resources {
        cpu: 2000,
        memory: 0,
        other: [("pods".into(), 9)].into(),
    };
    node.allocatable = node.capacity.clone();
    node
}

/// A pod that needs a label which the watched Node doesn't show.
fn selective(name: &str, cpu: &str) -> Pod {
    let mut pod = pod(name, cpu);
    pod.spec.as_mut().unwrap().node_selector = Some([("disk".into(), "ssd".into())].into());
    pod
}

fn labelled_node() -> Option<Box<Node>> {
    from_value(json!({"metadata": {"uid": "node", "labels": {"disk": "ssd"}}})).unwrap()
}

fn manager(has_seen_node: bool) -> PodManager {
    let settings = Arc::new(
        plimsoll_node_config::load(&KubeletFlags::default())
            .unwrap()
            .settings,
    );
    let paths = Paths {
        root: "/nonexistent".into(),
        pod_logs: "/nonexistent".into(),
    };
    let mut node = node_with_two_cpus();
    node.uid = has_seen_node.then(|| Uid::new("node"));
    let admitter = Admitter {
        settings: settings.clone(),
        node: watch::channel(node).1,
        health: watch::channel(Default::default()).1,
        pressure: PressureConditions::new(Default::default()),
        is_standalone: false,
        is_shutting_down: false,
    };
    let idle_worker = |desired: watch::Receiver<DesiredPod>, _| {
        let view = PodView {
            pod: desired.borrow().pod.clone(),
            status: Arc::default(),
            sandbox_id: None,
        };
        watch::channel(view).1
    };
    let workers = Workers::new(channel().0, Box::new(idle_worker));
    let resources = ResourceManager::new(Default::default(), settings, paths.clone());
    let finder = PodFinder {
        runtime: RuntimeClient::new("/nonexistent"),
        paths,
        cgroups: None,
    };
    PodManager::new(
        workers,
        admitter,
        Arc::new(resources),
        finder,
        Recorder::default(),
    )
}

impl PodManager {
    fn apply(&mut self, pod: Pod) {
        self.handle_api_event(WatchEvent::Changed(Box::new(pod)), &[])
            .unwrap();
    }

    /// Answers the read of the Node that the manager must have asked for.
    fn answer_node_read(&mut self, node: Option<Box<Node>>) {
        assert!(self.queue.take_node_read_request());
        self.handle_message(Message::NodeRead(node));
    }

    /// What the pod's worker has been told.
    fn state_of(&self, name: &str) -> String {
        let Some(entry) = self.workers.get(&Uid::new(name)) else {
            return "no worker".into();
        };
        let desired = entry.desired.borrow();
        match (&desired.kill, &desired.resize_pending) {
            _ if desired.removed => "removed".into(),
            (Some(kill), _) => kill.reason.clone(),
            (_, Some(pending)) => pending.reason.into(),
            _ if desired.admitted => "admitted".into(),
            _ => "waiting".into(),
        }
    }
}

#[test]
fn pods_are_deleted_killed_and_released_while_the_node_is_being_read() {
    let mut manager = manager(true);
    manager.apply(pod("deleted", "1"));
    manager.apply(pod("evicted", "1"));
    manager.apply(selective("new", "1"));
    assert_eq!(manager.state_of("new"), "no worker");

    let deletion = WatchEvent::Deleted(Box::new(pod("deleted", "1")));
    manager.handle_api_event(deletion, &[]).unwrap();
    assert_eq!(manager.state_of("deleted"), "removed");
    let eviction = KillRequest {
        reason: "Evicted".into(),
        message: String::new(),
        grace_period: None,
        is_disruption: true,
    };
    manager.handle_message(Message::Kill(Uid::new("evicted"), eviction));
    assert_eq!(manager.state_of("evicted"), "Evicted");
    manager.handle_message(Message::Progress(
        Uid::new("deleted"),
        WorkerProgress::Finished,
    ));
    assert_eq!(manager.state_of("deleted"), "no worker");

    manager.answer_node_read(labelled_node());
    assert_eq!(manager.state_of("new"), "admitted");
    assert!(!manager.queue.is_blocked());
}

#[test]
fn no_later_pod_or_resize_takes_the_room_of_a_pod_that_waits_for_the_node() {
    let mut manager = manager(true);
    manager.apply(pod("growing", "100m"));
    manager.apply(selective("first", "1500m"));
    manager.apply(pod("growing", "1"));
    manager.apply(pod("second", "1"));
    manager.apply(pod("third", "400m"));

    manager.answer_node_read(labelled_node());
    assert_eq!(manager.state_of("first"), "admitted");
    assert_eq!(manager.state_of("growing"), "Deferred");
    // The second pod came after that read began, so its rejection takes a read of its own.
    assert_eq!(manager.state_of("second"), "no worker");
    assert_eq!(manager.state_of("third"), "no worker");

    manager.answer_node_read(labelled_node());
    assert_eq!(manager.state_of("second"), "OutOfcpu");
    assert_eq!(manager.state_of("third"), "admitted");
    assert!(!manager.queue.is_blocked());
}

#[test]
fn room_that_preemption_frees_while_the_node_is_being_read_goes_to_the_critical_pod() {
    let mut manager = manager(true);
    manager.apply(pod("victim", "1500m"));
    let mut critical = pod("critical", "1500m");
    critical.spec.as_mut().unwrap().priority = Some(2_000_000_000);
    manager.apply(critical);
    assert_eq!(manager.state_of("victim"), "Preempting");
    assert_eq!(manager.state_of("critical"), "waiting");

    manager.apply(selective("slow", "100m"));
    manager.apply(pod("later", "1500m"));
    let released = Message::Progress(Uid::new("victim"), WorkerProgress::Released);
    manager.handle_message(released);
    manager.answer_node_read(labelled_node());
    assert_eq!(manager.state_of("critical"), "admitted");
    assert_eq!(manager.state_of("slow"), "admitted");

    manager.answer_node_read(labelled_node());
    assert_eq!(manager.state_of("later"), "OutOfcpu");
}

#[test]
fn one_read_serves_a_whole_list() {
    let mut manager = manager(true);
    let pods = vec![Box::new(selective("a", "1")), Box::new(selective("b", "1"))];
    manager
        .handle_api_event(WatchEvent::Listed(pods), &[])
        .unwrap();
    manager.answer_node_read(labelled_node());
    assert_eq!(
        [manager.state_of("a"), manager.state_of("b")],
        ["admitted"; 2]
    );
    assert!(!manager.queue.is_blocked());
}

#[test]
fn a_failed_read_rejects_a_pod_only_if_the_node_has_been_seen() {
    for (has_seen_node, expected) in [(true, "NodeAffinity"), (false, "waiting")] {
        let mut manager = manager(has_seen_node);
        manager.apply(selective("new", "1"));
        manager.answer_node_read(None);
        assert_eq!(manager.state_of("new"), expected);
        assert!(!manager.queue.is_blocked());
    }
}

#[test]
fn a_pod_that_is_deleted_while_it_waits_for_the_node_never_starts() {
    let mut manager = manager(true);
    manager.apply(selective("new", "1"));
    let deletion = WatchEvent::Deleted(Box::new(selective("new", "1")));
    manager.handle_api_event(deletion, &[]).unwrap();
    manager.answer_node_read(labelled_node());
    assert_eq!(manager.state_of("new"), "no worker");
}
