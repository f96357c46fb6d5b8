//! Keeps a client's [`Transport`] in step with its kubeconfig and certificate files.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use kube::config::Kubeconfig;
use plimsoll_base::lock;
use tokio::time::Instant;

use crate::transport::Transport;
use crate::watched_files::WatchedFiles;
use crate::{Error, kubeconfig};

/// After a 401, the credentials are read again at most this often.
const REFRESH_INTERVAL: Duration = Duration::from_secs(1);

/// Where a client's kubeconfig is.
#[derive(Clone)]
pub(crate) enum KubeconfigSource {
    /// A file, which is read again when it changes. With `None`, it is found as kubectl finds it.
    File(Option<PathBuf>),
    /// One that the program has made, and that never changes.
    Memory(Arc<Kubeconfig>),
}

/// Where the credentials come from, and what overrides the kubeconfig.
#[derive(Clone)]
pub(crate) struct CredentialSource {
    pub kubeconfig: KubeconfigSource,
    /// Replaces the kubeconfig's server.
    pub server: Option<http::Uri>,
    /// Whether to ignore the kubeconfig's user.
    pub is_anonymous: bool,
    pub bypass_proxy: bool,
}

/// The credentials that all clones of a client share.
pub(crate) struct Credentials {
    pub source: CredentialSource,
    /// A file with a certificate and its key, which replace the kubeconfig's.
    certificate: Mutex<Option<PathBuf>>,
    files: Mutex<WatchedFiles>,
    /// The transport from the last successful load.
    transport: Mutex<Option<Arc<Transport>>>,
    /// When the last refresh ended. It is locked while one runs.
    refreshed: Arc<tokio::sync::Mutex<Option<Instant>>>,
}

impl Credentials {
    /// Reads nothing yet.
    pub fn new(source: CredentialSource) -> Self {
        Self {
            source,
            certificate: Mutex::default(),
            files: Mutex::default(),
            transport: Mutex::default(),
            refreshed: Arc::default(),
        }
    }

    /// It is `None` until a load has succeeded.
    pub fn transport(&self) -> Option<Arc<Transport>> {
        lock(&self.transport).clone()
    }

    pub fn certificate(&self) -> Option<PathBuf> {
        lock(&self.certificate).clone()
    }

    /// Takes effect at the next load.
    pub fn set_certificate(&self, file: Option<&Path>) {
        *lock(&self.certificate) = file.map(Into::into);
    }

    /// Reads the files and replaces the transport. On an error, the old transport stays.
    pub async fn reload(&self) -> Result<(), Error> {
        let certificate = self.certificate();
        *lock(&self.files) = WatchedFiles::of(&self.source.kubeconfig, certificate.clone());

        let mut config = match &self.source.kubeconfig {
            KubeconfigSource::File(path) => kubeconfig::load(path.as_deref()).await?,
            KubeconfigSource::Memory(own) => kubeconfig::settings(Kubeconfig::clone(own)).await?,
        };
        if let Some(file) = certificate {
            let file = file.to_string_lossy().into_owned();
            let user = &mut config.auth_info;
            user.client_certificate = Some(file.clone());
            user.client_certificate_data = None;
            user.client_key = Some(file);
            user.client_key_data = None;
        }
        if self.source.is_anonymous {
            config.auth_info = Default::default();
        }
        kubeconfig::decode_user_files(&mut config.auth_info)?;
        if let Some(server) = &self.source.server {
            config.cluster_url = server.clone();
            config.tls_server_name = None;
        }
        let transport = Transport::new(config, self.source.bypass_proxy).await?;
        *lock(&self.transport) = Some(Arc::new(transport));
        Ok(())
    }

    /// Reloads if one of the files has changed.
    pub async fn reload_if_changed(&self) {
        let have_changed = lock(&self.files).have_changed();
        if have_changed && let Err(error) = Box::pin(self.reload()).await {
            tracing::warn!("keeping the last good credentials: {error}");
        }
    }

    /// Reloads after the server has answered 401 on the transport `refused`, since a credential
    /// plugin or a file may have new credentials.
    pub async fn refresh(self: &Arc<Self>, refused: &Arc<Transport>) {
        // When many requests are refused together, only the first one reloads.
        let Ok(mut refreshed) = self.refreshed.clone().try_lock_owned() else {
            return;
        };
        let is_current = self.transport().is_some_and(|it| Arc::ptr_eq(&it, refused));
        let is_too_soon = refreshed.is_some_and(|at| at.elapsed() < REFRESH_INTERVAL);
        if !is_current || is_too_soon {
            return;
        }
        // It runs in its own task, so that a slow plugin's answer is kept even if this request
        // times out.
        let credentials = self.clone();
        let task = tokio::spawn(async move {
            if let Err(error) = credentials.reload().await {
                tracing::warn!("{error}");
            }
            *refreshed = Some(Instant::now());
        });
        _ = task.await;
    }
}
