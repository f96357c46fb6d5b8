//! The connections to one server, with the credentials from one reading of a kubeconfig.

use kube::client::ConfigExt;
use plimsoll_base::task::blocking;
use tower::util::BoxCloneSyncService;
use tower::{BoxError, ServiceBuilder};

use crate::pool::{Endpoint, Pool, Request, Response};
use crate::{Error, proxy};

/// It never changes. New credentials get a new one, and requests in flight finish on the old.
pub(crate) struct Transport {
    pub server: String,
    pub namespace: String,
    /// The certificates, in DER, by which the server is trusted.
    pub authorities: Vec<Vec<u8>>,
    pub ordinary: Connections,
    /// Leases have connections of their own, so that other requests can never delay them.
    pub priority: Connections,
}

pub(crate) struct Connections {
    pub pool: Pool,
    /// The pool, behind the layers that add the server's URL and the credentials.
    pub service: BoxCloneSyncService<Request, Response, BoxError>,
}

impl Transport {
    /// Connects to nothing yet. With `bypass_proxy`, it ignores a proxy in the environment.
    pub async fn new(config: kube::Config, bypass_proxy: bool) -> Result<Self, Error> {
        if config.auth_info.exec.is_none() {
            return Self::build(config, bypass_proxy);
        }
        // A credential plugin may take seconds, and must not block the runtime's thread.
        blocking(move || Self::build(config, bypass_proxy)).await
    }

    fn build(mut config: kube::Config, bypass_proxy: bool) -> Result<Self, Error> {
        if config.root_cert.as_ref().is_some_and(Vec::is_empty) {
            let message = "its certificate authority holds no certificate";
            return Err(Error::Kubeconfig(message.into()));
        }
        if config.accept_invalid_certs {
            // Without this, kube loads the system's authorities although it won't use them, and
            // fails on a host that has none.
            config.root_cert.get_or_insert_default();
        }
        let variable = |name: &str| std::env::var(name).ok().filter(|_| !bypass_proxy);
        let endpoint = Endpoint::new(&config, proxy::choose(&config, variable)?)?;

        let unusable = |error| Error::kubeconfig(&error);
        let layers = ServiceBuilder::new()
            .layer(config.base_uri_layer())
            .layer(config.extra_headers_layer().map_err(unusable)?)
            .option_layer(config.auth_layer().map_err(unusable)?)
            .map_err(BoxError::from);
        let connections = || {
            let pool = Pool::new(endpoint.clone());
            let service = BoxCloneSyncService::new(layers.service(pool.clone()));
            Connections { pool, service }
        };
        let server = config.cluster_url.to_string();
        Ok(Self {
            server: server.trim_end_matches('/').to_owned(),
            namespace: config.default_namespace,
            authorities: config.root_cert.unwrap_or_default(),
            ordinary: connections(),
            priority: connections(),
        })
    }
}
