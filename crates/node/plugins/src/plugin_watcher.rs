//! Registers the plugins that put a socket in the `plugins_registry` directory.
//!
//! Every type of plugin registers in the same way. The watcher sees a new socket, asks the plugin
//! what it is, passes it to the [`PluginHandler`] for its type, and tells the plugin the outcome.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use plimsoll_cri::Channel;

use crate::grpc;
use crate::proto::plugin_registration::registration_client::RegistrationClient;
use crate::proto::plugin_registration::{Empty, PluginInfo, RegistrationStatus};
use crate::socket_watch::SocketWatch;

/// Takes over the plugins of one type once the watcher has found them.
#[tonic::async_trait]
pub trait PluginHandler: Send + Sync {
    /// The type that these plugins report, such as `DevicePlugin`.
    fn plugin_type(&self) -> &'static str;

    /// Validates the plugin and connects to its `endpoint`, which is never empty. An error is
    /// logged and sent to the plugin.
    async fn register(&self, plugin: &PluginInfo) -> Result<(), Box<dyn Error + Send + Sync>>;
}

#[derive(Debug, thiserror::Error)]
#[error("the node agent supports only these types of plugin: {}", supported.join(", "))]
struct UnsupportedType {
    supported: Vec<&'static str>,
}

type Handlers = Arc<[Box<dyn PluginHandler>]>;

/// Registers, in the background, every plugin whose socket is in `directory` or below it, or
/// appears there.
pub fn start(directory: &Path, handlers: Vec<Box<dyn PluginHandler>>) -> io::Result<()> {
    fs::create_dir_all(directory)?;
    let mut sockets = SocketWatch::new(directory)?;
    let handlers = Handlers::from(handlers);
    tokio::spawn(async move {
        while let Some(socket) = sockets.next().await {
            tokio::spawn(register(socket, handlers.clone()));
        }
    });
    Ok(())
}

async fn register(socket: PathBuf, handlers: Handlers) {
    let socket = &*socket.to_string_lossy();
    let mut client = RegistrationClient::new(Channel::unix(socket));
    let get_info = || {
        let mut client = client.clone();
        async move { grpc::with_timeout(client.get_info(Empty {})).await }
    };
    let Ok(mut plugin) = grpc::retry(get_info).await else {
        tracing::info!("nothing answers at {socket}");
        return;
    };
    if plugin.endpoint.is_empty() {
        plugin.endpoint = socket.to_owned();
    }
    let handler = handlers
        .iter()
        .find(|handler| handler.plugin_type() == plugin.plugin_type);
    let registered = match handler {
        Some(handler) => handler.register(&plugin).await,
        None => Err(UnsupportedType {
            supported: handlers.iter().map(|it| it.plugin_type()).collect(),
        }
        .into()),
    };
    let mut status = RegistrationStatus::default();
    match registered {
        Ok(()) => status.plugin_registered = true,
        Err(error) => {
            let PluginInfo {
                plugin_type, name, ..
            } = &plugin;
            tracing::warn!("can't register the {plugin_type} {name} at {socket}: {error}");
            status.error = error.to_string();
        }
    }
    // If this call fails, the plugin has gone, and its handler notices that by itself.
    let _ = grpc::with_timeout(client.notify_registration_status(status)).await;
}

#[cfg(test)]
mod tests {
    use tokio::sync::mpsc;
    use tonic::{Request, Response, Status};

    use super::*;
    use crate::proto::plugin_registration::registration_server::{
        Registration, RegistrationServer,
    };

    /// A CSI driver's registrar, which passes on what it is told.
    struct Registrar(mpsc::UnboundedSender<RegistrationStatus>);

    #[tonic::async_trait]
    impl Registration for Registrar {
        async fn get_info(&self, _: Request<Empty>) -> Result<Response<PluginInfo>, Status> {
            Ok(Response::new(PluginInfo {
                plugin_type: "CSIPlugin".into(),
                ..PluginInfo::default()
            }))
        }

        async fn notify_registration_status(
            &self,
            status: Request<RegistrationStatus>,
        ) -> Result<Response<Empty>, Status> {
            self.0.send(status.into_inner()).unwrap();
            Ok(Response::new(Empty {}))
        }
    }

    #[tokio::test]
    async fn a_plugin_of_an_unsupported_type_is_told_that_it_is_refused() {
        let root = tempfile::tempdir().unwrap();
        start(root.path(), Vec::new()).unwrap();
        let (sender, mut statuses) = mpsc::unbounded_channel();
        let service = RegistrationServer::new(Registrar(sender));
        tokio::spawn(grpc::serve(&root.path().join("csi.sock"), service).unwrap());

        let status = statuses.recv().await.unwrap();
        assert!(!status.plugin_registered);
        assert!(status.error.contains("supports only these types of plugin"));
    }
}
