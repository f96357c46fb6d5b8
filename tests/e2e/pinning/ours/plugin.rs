//! A small device plugin. Its devices are all `/dev/zero`, and it prefers those with the last IDs.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use futures::stream::{self, BoxStream};
use plimsoll_cri::Channel;
use plimsoll_node_plugins::socket;
use plimsoll_node_plugins::wire::plugin::device_plugin_server::{DevicePlugin, DevicePluginServer};
use plimsoll_node_plugins::wire::plugin::registration_client::RegistrationClient;
use plimsoll_node_plugins::wire::plugin::*;
use plimsoll_node_plugins::wire::registry::{self, Identity, Verdict, registration_server};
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
                .spawn(socket::serve(&plugin.socket, service).unwrap())
        });
        plugin
    }

    /// Calls the agent.
    pub fn register(self) -> Self {
        let channel = Channel::unix(self.socket.with_file_name("kubelet.sock").to_str().unwrap());
        let introduction = Introduction {
            version: "v1beta1".into(),
            socket_name: "cards.sock".into(),
            resource: CARD.into(),
        };
        block_on(RegistrationClient::new(channel).register(introduction)).unwrap();
        self
    }

    /// Waits for the agent's call.
    pub fn advertise(mut self, sandbox: &Sandbox) -> Self {
        let path = sandbox.path("/var/lib/kubelet/plugins_registry/cards.sock");
        let service = registration_server::RegistrationServer::new(self.cards.clone());
        block_on(async { self.servers.spawn(socket::serve(&path, service).unwrap()) });
        self
    }

    /// A plugin takes the loss of its socket as the sign to register again.
    pub fn was_dismissed(&self) -> bool {
        !self.socket.exists()
    }
}

#[tonic::async_trait]
impl registration_server::Registration for Cards {
    async fn get_info(&self, _: Request<registry::Nothing>) -> Answer<Identity> {
        let versions = vec!["v1beta1".into()];
        Ok(Identity {
            kind: "DevicePlugin".into(),
            resource: CARD.into(),
            socket: SOCKET.into(),
            versions,
        }
        .into())
    }

    async fn notify_registration_status(&self, _: Request<Verdict>) -> Answer<registry::Nothing> {
        Ok(registry::Nothing {}.into())
    }
}

#[tonic::async_trait]
impl DevicePlugin for Cards {
    type ListAndWatchStream = BoxStream<'static, Result<Inventory, Status>>;

    async fn get_device_plugin_options(&self, _: Request<Nothing>) -> Answer<Options> {
        Ok(Options {
            wants_pre_start: true,
            has_preferences: true,
        }
        .into())
    }

    async fn list_and_watch(&self, _: Request<Nothing>) -> Answer<Self::ListAndWatchStream> {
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
                let near = Some(Zones {
                    zones: vec![Zone { number: 0 }],
                });
                let items = IDS
                    .map(|id| Item {
                        id: id.into(),
                        health: health(id),
                        near: near.clone(),
                    })
                    .into();
                Some((Ok(Inventory { items }), broken))
            },
        ))))
    }

    async fn get_preferred_allocation(&self, request: Request<Choices>) -> Answer<IdsByContainer> {
        let choose = |mut choice: Choice| {
            choice.among.sort();
            Ids {
                ids: choice
                    .among
                    .into_iter()
                    .rev()
                    .take(choice.count as usize)
                    .collect(),
            }
        };
        Ok(IdsByContainer {
            containers: request
                .into_inner()
                .containers
                .into_iter()
                .map(choose)
                .collect(),
        }
        .into())
    }

    async fn allocate(&self, request: Request<IdsByContainer>) -> Answer<Fittings> {
        self.allocated.lock().unwrap().extend(
            request
                .get_ref()
                .containers
                .iter()
                .flat_map(|one| one.ids.clone()),
        );
        let file = |id| DeviceFile {
            inside: format!("/dev/card-{id}"),
            outside: "/dev/zero".into(),
            access: "r".into(),
        };
        let fit = |Ids { ids }| Fitting {
            variables: [("CARDS".into(), ids.join(","))].into(),
            files: ids.into_iter().map(file).collect(),
            mounts: vec![Mount {
                inside: "/driver".into(),
                outside: "/var/lib/kubelet/device-plugins".into(),
                read_only: true,
            }],
            ..Fitting::default()
        };
        Ok(Fittings {
            containers: request
                .into_inner()
                .containers
                .into_iter()
                .map(fit)
                .collect(),
        }
        .into())
    }

    async fn pre_start_container(&self, request: Request<Ids>) -> Answer<Nothing> {
        self.reset.lock().unwrap().extend(request.into_inner().ids);
        Ok(Nothing {}.into())
    }
}
