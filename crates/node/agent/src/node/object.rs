//! Registers the Node, follows it, and keeps its status true.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{ContainerImage, Node, NodeAddress, NodeStatus, NodeSystemInfo};
use plimsoll_api::{Client, Error, Patch, Unreadable, WatchEvent, escape, events::EventType};
use plimsoll_base::{
    Backoff,
    task::{publish, until},
};

use plimsoll_model::{Uid, items};
use plimsoll_node_eviction::NodePressure;
use plimsoll_profile::ProfileReport;
use plimsoll_topology::NodeAllocations;
use serde_json::json;
use tokio::{sync::watch, time::Instant};

use super::{Facts, facts, lease, marks, status};
use crate::context::Context;

const IMAGES_PERIOD: Duration = Duration::from_secs(60);

/// What holds the node back from being Ready, besides its runtime.
pub struct Gates {
    /// What is wrong with the cgroups.
    pub cgroups_ready: watch::Receiver<Option<String>>,
    /// Whether the static pods have their mirrors, so that the scheduler counts them.
    pub mirrored: watch::Receiver<bool>,
    pub shutting_down: watch::Receiver<bool>,
}

pub fn path(context: &Context) -> String {
    format!("/api/v1/nodes/{}", escape(&context.settings.node_name))
}

struct Keeper {
    context: Arc<Context>,
    client: Client,
    facts: watch::Sender<Facts>,
    gates: Gates,
    ledger: watch::Receiver<NodeAllocations>,
    report: watch::Receiver<Option<Option<ProfileReport>>>,
    system: NodeSystemInfo,
    images: Vec<ContainerImage>,
    images_due: Instant,
    /// The outer `None` is before the first list.
    node: Option<Option<Box<Node>>>,
    registered: bool,
    report_due: Instant,
    /// The pod ranges that the runtime has been told, and on which connection.
    told: (String, u32),
}

pub async fn run(
    context: Arc<Context>,
    facts: watch::Sender<Facts>,
    addresses: watch::Sender<Vec<NodeAddress>>,
    gates: Gates,
    report: watch::Receiver<Option<Option<ProfileReport>>>,
) {
    context.pins.misfits.iter().for_each(|misfit| {
        context.node_event(EventType::Warning, "PinningDegraded", misfit.clone())
    });
    let Some(client) = context.client.clone() else {
        return;
    };
    tokio::spawn(lease::renew_for_ever(context.clone(), client.clone()));
    let (settings, mut health) = (context.settings.clone(), context.health.clone());
    let mut watch = client.watch::<Box<Node>>(&format!(
        "/api/v1/nodes?fieldSelector=metadata.name%3D{}",
        escape(&settings.node_name)
    ));
    context.volumes.start_provisioner();
    let mut ips = super::address::follow(settings.clone(), facts.borrow().ips.clone());
    let mut keeper = Keeper {
        context: context.clone(),
        client,
        facts,
        gates,
        ledger: context.pins.ledger(),
        report,
        system: status::system(),
        images: Vec::new(),
        images_due: Instant::now(),
        node: None,
        registered: false,
        report_due: Instant::now(),
        told: Default::default(),
    };
    let (mut pauses, mut due) = (Backoff::default(), None);
    let mut pressure = context.pressure.current();
    loop {
        tokio::select! {
            event = watch.next() => match (event, watch.unreadable().first()) {
                (WatchEvent::Listed(_), Some(unreadable)) => keeper.see_unreadable(unreadable),
                (WatchEvent::Listed(mut nodes), None) => keeper.see(nodes.pop()),
                (WatchEvent::Changed(node), _) => keeper.see(Some(node)),
                (WatchEvent::Deleted(_), _) => keeper.see(None),
            },
            Ok(()) = ips.changed() => {
                keeper.change_facts(|facts| facts.ips = ips.borrow().clone());
                publish(&addresses, status::addresses(&settings, &keeper.facts.borrow()));
            }
            Ok(()) = health.changed() => {}
            Ok(()) = keeper.gates.cgroups_ready.changed() => {}
            Ok(()) = keeper.gates.mirrored.changed() => {}
            Ok(()) = keeper.gates.shutting_down.changed() => {}
            Ok(()) = keeper.ledger.changed() => {}
            Ok(()) = keeper.report.changed() => {}
            () = context.pressure.changed_from(pressure) => {}
            () = context.images.changed() => keeper.images_due = Instant::now(),
            () = until(due.or(Some(Instant::now()))) => {}
        }
        pressure = context.pressure.current();
        keeper.change_facts(|facts| facts.count(&keeper.ledger.borrow().devices));
        let pause = match Box::pin(keeper.reconcile()).await {
            Ok(()) => {
                pauses.reset();
                settings.node_status_update_frequency
            }
            Err(error) => {
                tracing::warn!("can't update the Node: {error}");
                pauses.step()
            }
        };
        let now = Instant::now();
        due = Some(
            due.filter(|due| *due > now)
                .map_or(now + pause, |due: Instant| due.min(now + pause)),
        );
    }
}

impl Keeper {
    fn change_facts(&self, change: impl FnOnce(&mut Facts)) {
        let mut facts = self.facts.borrow().clone();
        change(&mut facts);
        publish(&self.facts, facts);
    }

    fn see(&mut self, mut node: Option<Box<Node>>) {
        if let Some(node) = &mut node {
            node.metadata.managed_fields = None;
            self.change_facts(|facts| facts.absorb(node));
            if let Some(shown) = node.status.as_ref().filter(|_| self.node.is_none()) {
                let holds = |kind: &str| {
                    status::condition(shown, kind).is_some_and(|found| found.status == "True")
                };
                self.context
                    .pressure
                    .raise(NodePressure::from_conditions(holds));
            }
            self.registered = true;
        }
        self.context.volumes.observe_node(node.as_deref());
        self.node = Some(node);
    }

    /// The Node exists, so it isn't registered again, and its lease is renewed. Its last readable
    /// version still holds.
    fn see_unreadable(&mut self, node: &Unreadable) {
        self.registered = true;
        self.change_facts(|facts| facts.uid = Some(Uid::new(&*node.uid)));
    }

    async fn reconcile(&mut self) -> Result<(), Error> {
        let context = self.context.clone();
        let Some(node) = self
            .node
            .clone()
            .filter(|_| context.health.borrow().is_known())
        else {
            return Ok(());
        };
        self.list_images().await;
        let Some(node) = node else {
            // A Node that was deleted under us stays deleted until the next start: someone meant
            // it.
            if context.settings.register_node && !self.registered {
                return self.register().await;
            }
            tracing::warn!("there is no Node named {}", context.settings.node_name);
            return Ok(());
        };
        self.tell_runtime(&node).await;
        let (marks, news) = {
            let (ledger, report) = (self.ledger.borrow(), self.report.borrow());
            (
                marks::patch(
                    &node,
                    &context.settings,
                    &ledger,
                    report.as_ref().map(Option::as_ref),
                ),
                marks::news(&node, &ledger),
            )
        };
        if let Some(marks) = marks {
            let node = self
                .client
                .patch(&path(&context), Patch::Merge, &marks)
                .await?;
            self.see(Some(node));
            news.into_iter()
                .for_each(|news| context.node_event(EventType::Normal, "PinningChanged", news));
        }

        let shown = node.status.unwrap_or_default();
        let ours = self.status(&shown);
        if status::is_shown(&ours, &shown) && Instant::now() < self.report_due {
            return Ok(());
        }
        let patch = status::patch(ours.clone(), &shown, Timestamp::now());
        let node = self
            .client
            .patch(
                &format!("{}/status", path(&context)),
                Patch::Strategic,
                &patch,
            )
            .await?;
        self.see(Some(node));
        self.announce(&shown, &ours);
        self.report_due = Instant::now() + context.settings.node_status_report_frequency;
        Ok(())
    }

    fn status(&self, shown: &NodeStatus) -> NodeStatus {
        let (context, health) = (&self.context, self.context.health.borrow());
        // A restart of the agent must not take a Ready node out of service.
        let was_ready =
            status::condition(shown, "Ready").is_some_and(|ready| ready.status == "True");
        let problems = [
            health.runtime_problem.clone(),
            health.network_problem.clone(),
            self.gates.cgroups_ready.borrow().clone(),
            (!was_ready && !*self.gates.mirrored.borrow())
                .then(|| "static pods have no mirror pods yet".into()),
            self.gates
                .shutting_down
                .borrow()
                .then(|| "node is shutting down".into()),
        ];
        status::build(&status::Inputs {
            settings: &context.settings,
            facts: &self.facts.borrow(),
            health: &health,
            system: &self.system,
            images: &self.images,
            pressure: context.pressure.current(),
            problems: &Vec::from_iter(problems.into_iter().flatten()),
        })
    }

    async fn register(&mut self) -> Result<(), Error> {
        let settings = &self.context.settings;
        let nothing = NodeStatus::default();
        let mut node = status::patch(self.status(&nothing), &nothing, Timestamp::now());
        node["status"]["addresses"] = json!(status::addresses(settings, &self.facts.borrow()));
        node["spec"] =
            json!({"taints": settings.register_with_taints, "providerID": settings.provider_id});
        node["metadata"] = json!({
            "name": settings.node_name,
            "labels": facts::own_labels(settings),
            "annotations": {"volumes.kubernetes.io/controller-managed-attach-detach": "true"},
        });
        let node = self.client.post("/api/v1/nodes", &node).await?;
        tracing::info!("registered the Node {}", settings.node_name);
        self.see(Some(node));
        Ok(())
    }

    fn announce(&self, before: &NodeStatus, now: &NodeStatus) {
        let name = &self.context.settings.node_name;
        for (kind, yes, no) in [
            (
                "MemoryPressure",
                "NodeHasInsufficientMemory",
                "NodeHasSufficientMemory",
            ),
            (
                "DiskPressure",
                "NodeHasDiskPressure",
                "NodeHasNoDiskPressure",
            ),
            (
                "PIDPressure",
                "NodeHasInsufficientPID",
                "NodeHasSufficientPID",
            ),
            ("Ready", "NodeReady", "NodeNotReady"),
        ] {
            let [before, now] = [before, now]
                .map(|status| status::condition(status, kind).map(|found| found.status.as_str()));
            if before != now {
                let reason = if now == Some("True") { yes } else { no };
                self.context.node_event(
                    EventType::Normal,
                    reason,
                    format!("Node {name} status is now: {reason}"),
                );
            }
        }
        let boot = &self.system.boot_id;
        if before
            .node_info
            .as_ref()
            .is_some_and(|info| !info.boot_id.is_empty() && info.boot_id != *boot)
        {
            self.context.node_event(
                EventType::Warning,
                "Rebooted",
                format!("Node {name} has been rebooted, boot id: {boot}"),
            );
        }
    }

    /// A slow runtime must not delay the Node's status, so the old list stays meanwhile.
    async fn list_images(&mut self) {
        if Instant::now() >= self.images_due {
            self.images_due = Instant::now() + IMAGES_PERIOD;
            if let Ok(Ok(list)) =
                tokio::time::timeout(Duration::from_secs(2), self.context.images.list()).await
            {
                self.images = status::images(list, self.context.settings.node_status_max_images);
            }
        }
    }

    /// Some network set-ups take the node's pod ranges from the runtime.
    async fn tell_runtime(&mut self, node: &Node) {
        let ranges = node
            .spec
            .as_ref()
            .map(|spec| items(&spec.pod_cidrs).join(","))
            .unwrap_or_default();
        let news = (ranges, self.context.health.borrow().connections);
        if news.0.is_empty() || news == self.told {
            return;
        }

        match tokio::time::timeout(
            Duration::from_secs(2),
            self.context.runtime.update_pod_cidr(news.0.clone()),
        )
        .await
        {
            Ok(Ok(_)) => self.told = news,
            _ => tracing::warn!("can't tell the runtime the pod ranges {}", news.0),
        }
    }
}
