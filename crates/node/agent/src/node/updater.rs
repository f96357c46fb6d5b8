//! Registers the Node, watches it, and keeps its status and metadata true.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{ContainerImage, Node, NodeAddress, NodeStatus, NodeSystemInfo};
use plimsoll_api::{Client, Error, Patch, Unreadable, WatchEvent, escape};
use plimsoll_base::{Backoff, task::publish};
use plimsoll_cri::RuntimeClient;
use plimsoll_model::{Uid, items};
use plimsoll_node_config::NodeSettings;
use plimsoll_node_eviction::NodePressure;
use plimsoll_node_pod::NodeEvents;
use plimsoll_node_volumes::VolumeManager;
use serde_json::json;
use tokio::{
    sync::watch,
    time::{Instant, sleep_until, timeout},
};

use super::{
    address,
    local::{LocalNode, initial_labels},
    metadata,
    sources::{SourceChange, StatusSources},
    status::{self, NodeStatusInputs},
};

/// The list of images is read this often, and whenever the agent pulls or removes one.
const IMAGE_LIST_PERIOD: Duration = Duration::from_secs(60);
/// A slow runtime may delay the Node's status only this long for each call.
const RUNTIME_TIMEOUT: Duration = Duration::from_secs(2);

pub fn api_path(node_name: &str) -> String {
    format!("/api/v1/nodes/{}", escape(node_name))
}

/// The task that owns the Node object, and passes on what others change in it.
pub struct NodeUpdater {
    pub client: Client,
    pub settings: Arc<NodeSettings>,
    pub events: NodeEvents,
    pub sources: StatusSources,
    pub local: watch::Sender<LocalNode>,
    /// The addresses that the node's serving certificate must name.
    pub addresses: watch::Sender<Vec<NodeAddress>>,
    /// It is told the pod CIDRs.
    pub runtime: RuntimeClient,
    /// It reads labels, and requests to remove provisioned volumes, from the Node.
    pub volumes: Arc<VolumeManager>,
}

/// What the updater remembers between updates.
#[derive(Default)]
struct UpdaterState {
    /// Whether the watch has shown whether there is a Node.
    has_listed: bool,
    node: Option<Box<Node>>,
    /// Whether a Node has been seen since the agent started.
    is_registered: bool,
    system: NodeSystemInfo,
    images: Vec<ContainerImage>,
    /// `None` if the images must be listed again.
    images_listed_at: Option<Instant>,
    status_written_at: Option<Instant>,
    /// The pod CIDRs that the runtime was told last, and the number of the connection at the time.
    runtime_pod_cidrs: (String, u32),
}

impl NodeUpdater {
    /// Updates the Node on every change, and at least every `nodeStatusUpdateFrequency`.
    pub async fn run(mut self) {
        let name = escape(&self.settings.node_name);
        let path = format!("/api/v1/nodes?fieldSelector=metadata.name%3D{name}");
        let mut watch = self.client.watch::<Box<Node>>(&path);
        let mut ips = address::watch(self.settings.clone(), self.local.borrow().ips.clone());
        let mut state = UpdaterState {
            system: status::system_info(),
            ..UpdaterState::default()
        };
        let mut back_off = Backoff::default();
        let mut due = Instant::now();
        let mut pressure = self.sources.pressure.current();
        loop {
            tokio::select! {
                event = watch.next() => self.handle_event(&mut state, event, watch.unreadable()),
                Ok(()) = ips.changed() => {
                    self.edit_local(|local| local.ips = ips.borrow().clone());
                    let addresses = status::addresses(&self.settings, &self.local.borrow());
                    publish(&self.addresses, addresses);
                }
                change = self.sources.changed(pressure) => {
                    if change == SourceChange::Images {
                        state.images_listed_at = None;
                    }
                }
                () = sleep_until(due) => {}
            }
            pressure = self.sources.pressure.current();
            self.edit_local(|local| {
                local.update_devices(&self.sources.allocations.borrow().devices)
            });
            let delay = match Box::pin(self.update(&mut state)).await {
                Ok(()) => {
                    back_off.reset();
                    self.settings.node_status_update_frequency
                }
                Err(error) => {
                    tracing::warn!("can't update the Node: {error}");
                    back_off.step()
                }
            };
            // An update that an event brought forward doesn't postpone the periodic one.
            let now = Instant::now();
            due = if due > now {
                due.min(now + delay)
            } else {
                now + delay
            };
        }
    }

    fn edit_local(&self, edit: impl FnOnce(&mut LocalNode)) {
        let mut local = self.local.borrow().clone();
        edit(&mut local);
        publish(&self.local, local);
    }

    fn handle_event(
        &self,
        state: &mut UpdaterState,
        event: WatchEvent<Box<Node>>,
        unreadable: &[Unreadable],
    ) {
        match (event, unreadable.first()) {
            // The Node exists, so it isn't registered again, and its Lease is renewed. Its last
            // readable version still holds.
            (WatchEvent::Listed(_), Some(unreadable)) => {
                state.is_registered = true;
                self.edit_local(|local| local.uid = Some(Uid::new(&*unreadable.uid)));
            }
            (WatchEvent::Listed(mut nodes), None) => self.observe(state, nodes.pop()),
            (WatchEvent::Changed(node), _) => self.observe(state, Some(node)),
            (WatchEvent::Deleted(_), _) => self.observe(state, None),
        }
    }

    /// Takes in the Node as the API server has it, or that there is none.
    fn observe(&self, state: &mut UpdaterState, mut node: Option<Box<Node>>) {
        if let Some(node) = &mut node {
            node.metadata.managed_fields = None;
            self.edit_local(|local| local.update_from_api(node));
            // Pressure that an earlier agent reported lasts for its transition period too.
            if let Some(shown) = node.status.as_ref().filter(|_| !state.has_listed) {
                let pressure = NodePressure::from_conditions(|kind| status::is_true(shown, kind));
                self.sources.pressure.raise(pressure);
            }
            state.is_registered = true;
        }
        self.volumes.observe_node(node.as_deref());
        state.has_listed = true;
        state.node = node;
    }

    async fn update(&self, state: &mut UpdaterState) -> Result<(), Error> {
        if !state.has_listed || !self.sources.readiness.runtime.borrow().is_known() {
            return Ok(());
        }
        self.list_images(state).await;
        let Some(node) = state.node.clone() else {
            // Someone meant to delete a Node that was there before, so it stays deleted until the
            // agent's next start.
            if self.settings.register_node && !state.is_registered {
                return self.register(state).await;
            }
            tracing::warn!("there is no Node named {}", self.settings.node_name);
            return Ok(());
        };
        self.update_pod_cidrs(state, &node).await;
        self.update_metadata(state, &node).await?;
        self.update_status(state, &node.status.unwrap_or_default())
            .await
    }

    async fn register(&self, state: &mut UpdaterState) -> Result<(), Error> {
        let settings = &self.settings;
        let none = NodeStatus::default();
        let mut node = status::patch(self.build_status(state, &none), &none, Timestamp::now());
        // The patch's list of addresses has a directive in it, which a new object must not have.
        node["status"]["addresses"] = json!(status::addresses(settings, &self.local.borrow()));
        node["spec"] = json!({
            "taints": settings.register_with_taints,
            "providerID": settings.provider_id,
        });
        node["metadata"] = json!({
            "name": settings.node_name,
            "labels": initial_labels(settings),
            "annotations": {"volumes.kubernetes.io/controller-managed-attach-detach": "true"},
        });
        let node = self.client.post("/api/v1/nodes", &node).await?;
        tracing::info!("registered the Node {}", settings.node_name);
        self.observe(state, Some(node));
        Ok(())
    }

    async fn update_metadata(&self, state: &mut UpdaterState, node: &Node) -> Result<(), Error> {
        let StatusSources {
            allocations,
            profile,
            ..
        } = &self.sources;
        let Some(patch) = metadata::patch(
            node,
            &self.settings,
            &allocations.borrow(),
            &profile.borrow(),
        ) else {
            return Ok(());
        };
        let pinning_change = metadata::pinning_change(node, &allocations.borrow());
        let path = api_path(&self.settings.node_name);
        let node = self.client.patch(&path, Patch::Merge, &patch).await?;
        self.observe(state, Some(node));
        if let Some(message) = pinning_change {
            self.events.normal("PinningChanged", message);
        }
        Ok(())
    }

    /// Writes the status if it has changed, and otherwise every `nodeStatusReportFrequency`.
    async fn update_status(
        &self,
        state: &mut UpdaterState,
        shown: &NodeStatus,
    ) -> Result<(), Error> {
        let ours = self.build_status(state, shown);
        let report_period = self.settings.node_status_report_frequency;
        let is_recent = state
            .status_written_at
            .is_some_and(|time| time.elapsed() < report_period);
        if is_recent && status::is_shown(&ours, shown) {
            return Ok(());
        }
        let path = format!("{}/status", api_path(&self.settings.node_name));
        let patch = status::patch(ours.clone(), shown, Timestamp::now());
        let node = self.client.patch(&path, Patch::Strategic, &patch).await?;
        self.observe(state, Some(node));
        self.announce_changes(state, shown, &ours);
        state.status_written_at = Some(Instant::now());
        Ok(())
    }

    fn build_status(&self, state: &UpdaterState, shown: &NodeStatus) -> NodeStatus {
        let readiness = &self.sources.readiness;
        status::build(&NodeStatusInputs {
            settings: &self.settings,
            node: &self.local.borrow(),
            problems: &readiness.problems(status::is_true(shown, "Ready")),
            runtime: &readiness.runtime.borrow(),
            system: &state.system,
            images: &state.images,
            pressure: self.sources.pressure.current(),
        })
    }

    fn announce_changes(&self, state: &UpdaterState, before: &NodeStatus, now: &NodeStatus) {
        let name = &self.settings.node_name;
        for reason in status::transitions(before, now) {
            self.events
                .normal(reason, format!("Node {name} status is now: {reason}"));
        }
        let boot_id = &state.system.boot_id;
        let earlier = before.node_info.as_ref().map_or("", |info| &info.boot_id);
        if !earlier.is_empty() && earlier != boot_id {
            let message = format!("Node {name} has been rebooted, boot id: {boot_id}");
            self.events.warning("Rebooted", message);
        }
    }

    /// If the runtime is slow or fails, the old list stays.
    async fn list_images(&self, state: &mut UpdaterState) {
        if state
            .images_listed_at
            .is_some_and(|time| time.elapsed() < IMAGE_LIST_PERIOD)
        {
            return;
        }
        state.images_listed_at = Some(Instant::now());
        if let Ok(Ok(images)) = timeout(RUNTIME_TIMEOUT, self.sources.images.list()).await {
            state.images = status::largest_images(images, self.settings.node_status_max_images);
        }
    }

    /// Some network set-ups take the node's pod CIDRs from the runtime, which forgets them when it
    /// restarts.
    async fn update_pod_cidrs(&self, state: &mut UpdaterState, node: &Node) {
        let cidrs = node
            .spec
            .as_ref()
            .map(|spec| items(&spec.pod_cidrs).join(","))
            .unwrap_or_default();
        let current = (
            cidrs.clone(),
            self.sources.readiness.runtime.borrow().connections,
        );
        if cidrs.is_empty() || current == state.runtime_pod_cidrs {
            return;
        }
        match timeout(RUNTIME_TIMEOUT, self.runtime.update_pod_cidr(cidrs.clone())).await {
            Ok(Ok(())) => state.runtime_pod_cidrs = current,
            _ => tracing::warn!("can't tell the runtime the pod ranges {cidrs}"),
        }
    }
}
