//! The two ways in which a device plugin registers: it calls `Register` on `kubelet.sock`, or the
//! plugin watcher finds its socket.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::{fs, io};

use tonic::{Request, Response, Status};

use super::DeviceManager;
use crate::grpc;
use crate::plugin_watcher::PluginHandler;
use crate::proto::device_plugin::registration_server::{Registration, RegistrationServer};
use crate::proto::device_plugin::{Empty, RegisterRequest};
use crate::proto::plugin_registration::PluginInfo;
use crate::socket_watch::sockets_in;

const API_VERSION: &str = "v1beta1";

/// Why a plugin's registration is refused.
#[derive(Debug, thiserror::Error)]
enum InvalidRegistration {
    #[error("{0:?} is not the name of an extended resource, such as example.com/card")]
    ResourceName(String),
    #[error("the plugin supports the API versions {0:?}, but the agent needs {API_VERSION}")]
    Versions(Vec<String>),
    #[error("the endpoint {0:?} is not a file's name")]
    Endpoint(String),
}

impl From<InvalidRegistration> for Status {
    fn from(error: InvalidRegistration) -> Self {
        Self::invalid_argument(error.to_string())
    }
}

impl DeviceManager {
    /// Serves `kubelet.sock` in `directory`. It first removes all sockets there, which tells the
    /// plugins that are already running to register again.
    pub fn serve_registration(&self, directory: &Path) -> io::Result<()> {
        for socket in sockets_in(directory) {
            fs::remove_file(socket)?;
        }
        let service = RegistrationServer::new(RegistrationService {
            manager: self.clone(),
            directory: directory.into(),
        });
        tokio::spawn(grpc::serve(&directory.join("kubelet.sock"), service)?);
        Ok(())
    }
}

#[tonic::async_trait]
impl PluginHandler for DeviceManager {
    fn plugin_type(&self) -> &'static str {
        "DevicePlugin"
    }

    async fn register(&self, plugin: &PluginInfo) -> Result<(), Box<dyn Error + Send + Sync>> {
        validate(&plugin.name, &plugin.supported_versions)?;
        Ok(self.connect(&plugin.name, &plugin.endpoint).await?)
    }
}

struct RegistrationService {
    manager: DeviceManager,
    directory: PathBuf,
}

#[tonic::async_trait]
impl Registration for RegistrationService {
    async fn register(&self, request: Request<RegisterRequest>) -> Result<Response<Empty>, Status> {
        let request = request.into_inner();
        let resource = request.resource_name;
        validate(&resource, &[request.version])?;
        if request.endpoint.contains('/') {
            return Err(InvalidRegistration::Endpoint(request.endpoint).into());
        }
        let manager = self.manager.clone();
        let socket = self.directory.join(request.endpoint);
        // Some plugins begin to serve only after this call has returned.
        tokio::spawn(async move {
            let socket = socket.to_string_lossy();
            if let Err(error) = grpc::retry(|| manager.connect(&resource, &socket)).await {
                tracing::warn!("the device plugin for {resource}: {error}");
            }
        });
        Ok(Response::new(Empty {}))
    }
}

fn validate(resource: &str, versions: &[String]) -> Result<(), InvalidRegistration> {
    if !is_extended_resource_name(resource) {
        return Err(InvalidRegistration::ResourceName(resource.to_owned()));
    }
    if !versions.iter().any(|version| version == API_VERSION) {
        return Err(InvalidRegistration::Versions(versions.to_vec()));
    }
    Ok(())
}

fn is_extended_resource_name(resource: &str) -> bool {
    let (domain, name) = resource.split_once('/').unwrap_or_default();
    // With the `requests.` that a quota puts before it, the domain must fit in 253 characters.
    let is_domain = domain.len() <= 244
        && domain.split('.').all(is_name_segment)
        && !domain.contains(|letter| matches!(letter, 'A'..='Z' | '_'));
    let is_reserved = domain.ends_with("kubernetes.io") || domain.starts_with("requests.");
    is_domain && !is_reserved && is_name_segment(name)
}

fn is_name_segment(text: &str) -> bool {
    let is_alphanumeric = |letter: char| letter.is_ascii_alphanumeric();
    let is_allowed = |letter: char| is_alphanumeric(letter) || "-_.".contains(letter);
    text.len() <= 63
        && text.chars().all(is_allowed)
        && text.starts_with(is_alphanumeric)
        && text.ends_with(is_alphanumeric)
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_an_extended_resource_can_be_offered() {
        let check = |resource| super::validate(resource, &["v1beta1".into()]).is_ok();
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
            super::validate("a.io/b", &["v1alpha".into()])
                .unwrap_err()
                .to_string()
                .contains("v1alpha")
        );
    }
}
