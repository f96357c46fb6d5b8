//! The two ways in which a device plugin makes itself known: it calls our socket, or leaves its own
//! in a folder.

use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use futures::StreamExt;
use inotify::{Inotify, WatchMask};
use plimsoll_cri::Channel;
use tonic::{Request, Response, Status};

use crate::plugins::answer;
use crate::wire::plugin::registration_server::{Registration, RegistrationServer};
use crate::wire::plugin::{Introduction, Nothing};
use crate::wire::registry::{self, Identity, Verdict, registration_client::RegistrationClient};
use crate::{Plugins, socket};

const VERSION: &str = "v1beta1";

impl Plugins {
    /// Serves `kubelet.sock` in `folder`. A plugin that sees its own socket there go registers
    /// again.
    pub fn listen(&self, folder: &Path) -> io::Result<()> {
        sockets(folder).into_iter().try_for_each(fs::remove_file)?;
        let desk = RegistrationServer::new(Desk {
            plugins: self.clone(),
            folder: folder.into(),
        });
        tokio::spawn(socket::serve(&folder.join("kubelet.sock"), desk)?);
        Ok(())
    }

    /// Calls on every socket that is in `folder`, or comes there.
    pub fn discover(&self, folder: &Path) -> io::Result<()> {
        fs::create_dir_all(folder)?;
        let inotify = Inotify::init()?;
        inotify
            .watches()
            .add(folder, WatchMask::CREATE | WatchMask::MOVED_TO)?;
        let (mut arrivals, plugins, folder) = (
            inotify.into_event_stream([0; 512])?,
            self.clone(),
            folder.to_owned(),
        );
        tokio::spawn(async move {
            sockets(&folder)
                .into_iter()
                .for_each(|socket| drop(tokio::spawn(plugins.clone().visit(socket))));
            while let Some(Ok(arrival)) = arrivals.next().await {
                let socket = folder.join(arrival.name.unwrap_or_default());
                if is_socket(&socket) {
                    tokio::spawn(plugins.clone().visit(socket));
                }
            }
        });
        Ok(())
    }

    async fn visit(self, socket: PathBuf) {
        let socket = &*socket.to_string_lossy();
        let mut client = RegistrationClient::new(Channel::unix(socket));
        let ask = || {
            let mut client = client.clone();
            async move { answer(client.get_info(registry::Nothing {})).await }
        };
        let Ok(identity) = retry(ask).await else {
            return tracing::info!("nothing answers at {socket}");
        };
        let Identity {
            kind,
            resource,
            socket: named,
            versions,
        } = identity;
        if kind != "DevicePlugin" {
            return tracing::warn!(
                "{socket} is the {kind} {resource}, and only device plugins are supported"
            );
        }
        let result = match check(&resource, &versions) {
            Ok(()) => {
                self.connect(&resource, if named.is_empty() { socket } else { &named })
                    .await
            }
            refusal => refusal,
        };
        let error = result
            .inspect_err(|error| tracing::warn!("the device plugin at {socket}: {error}"))
            .err();
        let verdict = Verdict {
            accepted: error.is_none(),
            error: error.unwrap_or_default(),
        };
        // A plugin that doesn't hear this has gone, and its list ends.
        let _ = answer(client.notify_registration_status(verdict)).await;
    }
}

struct Desk {
    plugins: Plugins,
    folder: PathBuf,
}

#[tonic::async_trait]
impl Registration for Desk {
    async fn register(&self, request: Request<Introduction>) -> Result<Response<Nothing>, Status> {
        let Introduction {
            version,
            socket_name,
            resource,
        } = request.into_inner();
        check(&resource, &[version]).map_err(Status::invalid_argument)?;
        if socket_name.contains('/') {
            return Err(Status::invalid_argument(format!(
                "the endpoint {socket_name:?} is not a file's name"
            )));
        }
        let (plugins, socket) = (
            self.plugins.clone(),
            self.folder.join(socket_name).to_string_lossy().into_owned(),
        );
        // Some plugins serve only once they have their answer.
        tokio::spawn(async move {
            if let Err(error) = retry(|| plugins.connect(&resource, &socket)).await {
                tracing::warn!("the device plugin for {resource}: {error}");
            }
        });
        Ok(Response::new(Nothing {}))
    }
}

fn check(resource: &str, versions: &[String]) -> Result<(), String> {
    let is_word = |word: &str, longest| {
        let edge = |letter: char| letter.is_ascii_alphanumeric();
        let inner = word
            .chars()
            .all(|letter| edge(letter) || "-_.".contains(letter));
        word.len() <= longest && inner && word.starts_with(edge) && word.ends_with(edge)
    };
    let (domain, name) = resource.split_once('/').unwrap_or_default();
    let is_domain = domain.split('.').all(|part| is_word(part, 63))
        && !domain.contains(|c| matches!(c, 'A'..='Z' | '_'));
    if !is_domain
        || domain.len() > 244
        || !is_word(name, 63)
        || domain.ends_with("kubernetes.io")
        || domain.starts_with("requests.")
    {
        return Err(format!(
            "{resource:?} is not the name of an extended resource, such as example.com/card"
        ));
    }
    let is_known = versions.iter().any(|version| version == VERSION);
    is_known
        .then_some(())
        .ok_or_else(|| format!("the plugin speaks {versions:?}, and this agent {VERSION}"))
}

/// A socket is there a little before its server is. This goes on for ten seconds.
async fn retry<T, F: Future<Output = Result<T, String>>>(
    attempt: impl Fn() -> F,
) -> Result<T, String> {
    for step in 0..10 {
        if let Ok(done) = attempt().await {
            return Ok(done);
        }
        tokio::time::sleep(Duration::from_millis(10 << step)).await;
    }
    attempt().await
}

fn is_socket(path: &Path) -> bool {
    path.symlink_metadata()
        .is_ok_and(|found| found.file_type().is_socket())
}

fn sockets(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries
        .map(|entry| entry.path())
        .filter(|path| is_socket(path))
        .collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_an_extended_resource_can_be_offered() {
        let check = |resource| super::check(resource, &["v1beta1".into()]).is_ok();
        assert!(check("intel.com/sriov_netdevice"));
        for bad in [
            "cpu",
            "kubernetes.io/x",
            "requests.a.io/x",
            "a.io/",
            "a.io/b/c",
            "A.io/b",
            "a..io/b",
            "",
        ] {
            assert!(!check(bad), "{bad}");
        }
        assert!(
            super::check("a.io/b", &["v1alpha".into()])
                .unwrap_err()
                .contains("v1alpha")
        );
    }
}
