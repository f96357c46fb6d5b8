//! A small device plugin. Its devices are all `/dev/zero`, and it prefers those with the last IDs.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use futures::stream::{self, BoxStream};
use plimsoll_cri::Channel;
use plimsoll_node_plugins::grpc;
use plimsoll_node_plugins::proto::device_plugin::device_plugin_server::{
    DevicePlugin, DevicePluginServer,
};
use plimsoll_node_plugins::proto::device_plugin::registration_client::RegistrationClient;
use plimsoll_node_plugins::proto::device_plugin::*;
use plimsoll_node_plugins::proto::plugin_registration::{
    self, PluginInfo, RegistrationStatus, registration_server,
};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tonic::{Request, Response, Status};

use crate::harness::{Sandbox, block_on};

pub const CARD: &str = "example.com/card";
const SOCKET: &str = "/var/lib/kubelet/device-plugins/cards.sock";
const IDS: [&str; 3] = ["a", "b", "c"];

type Answer<T> = Result<Response<T>, Status>;

/// It serves until it is dropped.
pub struct Plugin {
    pub cards: Cards,
    socket: PathBuf,
    servers: JoinSet<()>,
}

#[derive(Clone, Default)]
pub struct Cards {
    /// The ID of the one that is unhealthy.
    pub broken: watch::Sender<&'static str>,
    /// The IDs of each call before a start.
    pub reset: Arc<Mutex<Vec<String>>>,
    /// The IDs of each call to `Allocate`.
    pub allocated: Arc<Mutex<Vec<String>>>,
}

impl Plugin {
    pub fn start(sandbox: &Sandbox) -> Self {
        let mut plugin = Self {
            cards: Cards::default(),
            socket: sandbox.path(SOCKET),
            servers: JoinSet::new(),
        };
        let service = DevicePluginServer::new(plugin.cards.clone());
        block_on(async {
            plugin
                .servers
                .spawn(grpc::serve(&plugin.socket, service).unwrap())
        });
        plugin
    }

    /// Calls the agent.
    pub fn register(self) -> Self {
        let channel = Channel::unix(self.socket.with_file_name("kubelet.sock").to_str().unwrap());
        let request = RegisterRequest {
            version: "v1beta1".into(),
            endpoint: "cards.sock".into(),
            resource_name: CARD.into(),
        };
        block_on(RegistrationClient::new(channel).register(request)).unwrap();
        self
    }

    /// Waits for the agent's call.
    pub fn advertise(mut self, sandbox: &Sandbox) -> Self {
        let path = sandbox.path("/var/lib/kubelet/plugins_registry/cards.sock");
        let service = registration_server::RegistrationServer::new(self.cards.clone());
        block_on(async { self.servers.spawn(grpc::serve(&path, service).unwrap()) });
        self
    }

    /// A plugin takes the loss of its socket as the sign to register again.
    pub fn was_dismissed(&self) -> bool {
        !self.socket.exists()
    }
}

#[tonic::async_trait]
impl registration_server::Registration for Cards {
    async fn get_info(&self, _: Request<plugin_registration::Empty>) -> Answer<PluginInfo> {
        let versions = vec!["v1beta1".into()];
        Ok(PluginInfo {
            plugin_type: "DevicePlugin".into(),
            name: CARD.into(),
            endpoint: SOCKET.into(),
            supported_versions: versions,
        }
        .into())
    }

    async fn notify_registration_status(
        &self,
        _: Request<RegistrationStatus>,
    ) -> Answer<plugin_registration::Empty> {
        Ok(plugin_registration::Empty {}.into())
    }
}

#[tonic::async_trait]
impl DevicePlugin for Cards {
    type ListAndWatchStream = BoxStream<'static, Result<ListAndWatchResponse, Status>>;

    async fn get_device_plugin_options(&self, _: Request<Empty>) -> Answer<DevicePluginOptions> {
        Ok(DevicePluginOptions {
            pre_start_required: true,
            get_preferred_allocation_available: true,
        }
        .into())
    }

    async fn list_and_watch(&self, _: Request<Empty>) -> Answer<Self::ListAndWatchStream> {
        let mut broken = self.broken.subscribe();
        broken.mark_changed();
        Ok(Response::new(Box::pin(stream::unfold(
            broken,
            |mut broken| async move {
                broken.changed().await.ok()?;
                let health = |id| {
                    if id == *broken.borrow() {
                        "Unhealthy"
                    } else {
                        "Healthy"
                    }
                    .into()
                };
                let topology = Some(TopologyInfo {
                    nodes: vec![NumaNode { id: 0 }],
                });
                let devices = IDS
                    .map(|id| Device {
                        id: id.into(),
                        health: health(id),
                        topology: topology.clone(),
                    })
                    .into();
                Some((Ok(ListAndWatchResponse { devices }), broken))
            },
        ))))
    }

    async fn get_preferred_allocation(
        &self,
        request: Request<PreferredAllocationRequest>,
    ) -> Answer<DeviceIdsByContainer> {
        let choose = |mut choice: ContainerPreferredAllocationRequest| {
            choice.available_ids.sort();
            DeviceIds {
                ids: choice
                    .available_ids
                    .into_iter()
                    .rev()
                    .take(choice.allocation_size as usize)
                    .collect(),
            }
        };
        Ok(DeviceIdsByContainer {
            containers: request
                .into_inner()
                .containers
                .into_iter()
                .map(choose)
                .collect(),
        }
        .into())
    }

    async fn allocate(&self, request: Request<DeviceIdsByContainer>) -> Answer<AllocateResponse> {
        self.allocated.lock().unwrap().extend(
            request
                .get_ref()
                .containers
                .iter()
                .flat_map(|one| one.ids.clone()),
        );
        let file = |id| DeviceSpec {
            container_path: format!("/dev/card-{id}"),
            host_path: "/dev/zero".into(),
            permissions: "r".into(),
        };
        let fit = |DeviceIds { ids }| ContainerAllocateResponse {
            envs: [("CARDS".into(), ids.join(","))].into(),
            devices: ids.into_iter().map(file).collect(),
            mounts: vec![Mount {
                container_path: "/driver".into(),
                host_path: "/var/lib/kubelet/device-plugins".into(),
                read_only: true,
            }],
            ..ContainerAllocateResponse::default()
        };
        Ok(AllocateResponse {
            containers: request
                .into_inner()
                .containers
                .into_iter()
                .map(fit)
                .collect(),
        }
        .into())
    }

    async fn pre_start_container(&self, request: Request<DeviceIds>) -> Answer<Empty> {
        self.reset.lock().unwrap().extend(request.into_inner().ids);
        Ok(Empty {}.into())
    }
}
