//! Registers the plugins that put a socket in the `plugins_registry` directory.
//!
//! Every type of plugin registers in the same way. The watcher sees a new socket, asks the plugin
//! what it is, passes it to the [`PluginHandler`] for its type, and tells the plugin the outcome.

use std::error::Error;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use futures::StreamExt;
use inotify::{Inotify, WatchMask};
use plimsoll_cri::Channel;

use crate::grpc;
use crate::proto::plugin_registration::registration_client::RegistrationClient;
use crate::proto::plugin_registration::{Empty, PluginInfo, RegistrationStatus};

/// Takes over the plugins of one type once the watcher has found them.
#[tonic::async_trait]
pub trait PluginHandler: Send + Sync {
    /// The type that these plugins report, such as `DevicePlugin`.
    fn plugin_type(&self) -> &'static str;

    /// What log messages call such a plugin, such as `device plugin`.
    fn description(&self) -> &'static str;

    /// Validates the plugin and connects to its `endpoint`, which is never empty. An error is
    /// logged and sent to the plugin.
    async fn register(&self, plugin: &PluginInfo) -> Result<(), Box<dyn Error + Send + Sync>>;
}

type Handlers = Arc<[Box<dyn PluginHandler>]>;

/// Registers, in the background, every plugin whose socket is in `directory` or appears there.
pub fn start(directory: &Path, handlers: Vec<Box<dyn PluginHandler>>) -> io::Result<()> {
    fs::create_dir_all(directory)?;
    let inotify = Inotify::init()?;
    inotify
        .watches()
        .add(directory, WatchMask::CREATE | WatchMask::MOVED_TO)?;
    let mut events = inotify.into_event_stream([0; 512])?;
    let directory = directory.to_owned();
    let handlers = Handlers::from(handlers);
    tokio::spawn(async move {
        for socket in sockets_in(&directory) {
            tokio::spawn(register(socket, handlers.clone()));
        }
        while let Some(Ok(event)) = events.next().await {
            let path = directory.join(event.name.unwrap_or_default());
            if is_socket(&path) {
                tokio::spawn(register(path, handlers.clone()));
            }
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
    let handler = handlers
        .iter()
        .find(|handler| handler.plugin_type() == plugin.plugin_type);
    let Some(handler) = handler else {
        let supported = Vec::from_iter(handlers.iter().map(|handler| handler.description()));
        tracing::warn!(
            "{socket} is the {} {}, and only {}s are supported",
            plugin.plugin_type,
            plugin.name,
            supported.join("s and ")
        );
        return;
    };
    if plugin.endpoint.is_empty() {
        plugin.endpoint = socket.to_owned();
    }
    let mut status = RegistrationStatus::default();
    match handler.register(&plugin).await {
        Ok(()) => status.plugin_registered = true,
        Err(error) => {
            tracing::warn!("the {} at {socket}: {error}", handler.description());
            status.error = error.to_string();
        }
    }
    // If this call fails, the plugin has gone, and its handler notices that by itself.
    let _ = grpc::with_timeout(client.notify_registration_status(status)).await;
}

fn is_socket(path: &Path) -> bool {
    path.symlink_metadata()
        .is_ok_and(|metadata| metadata.file_type().is_socket())
}

/// Lists the Unix sockets in a directory. A directory that can't be read has none.
pub(crate) fn sockets_in(directory: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    entries
        .map(|entry| entry.path())
        .filter(|path| is_socket(path))
        .collect()
}
