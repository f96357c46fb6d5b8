//! A kubeconfig's credentials, and the connections that show them.

use kube::client::ConfigExt;
use tower::{BoxError, ServiceBuilder, util::BoxCloneSyncService};

use crate::pool::{Endpoint, Pool, Request, Response};
use crate::{Error, proxy};

pub(crate) struct Identity {
    pub server: String,
    pub namespace: String,
    pub authorities: Vec<Vec<u8>>,
    pub ordinary: Lane,
    /// For leases, which load must never starve.
    pub priority: Lane,
}

pub(crate) struct Lane {
    pub pool: Pool,
    pub service: BoxCloneSyncService<Request, Response, BoxError>,
}

impl Identity {
    /// With `bypass_proxy`, the environment's proxy doesn't count.
    pub(crate) async fn new(config: kube::Config, bypass_proxy: bool) -> Result<Self, Error> {
        if config.auth_info.exec.is_none() {
            return Self::build(config, bypass_proxy);
        }
        // A credential plugin may take seconds, in which other work must go on.
        let built = tokio::task::spawn_blocking(move || Self::build(config, bypass_proxy)).await;
        built.map_err(|error| Error::kubeconfig(&error))?
    }

    fn build(mut config: kube::Config, bypass_proxy: bool) -> Result<Self, Error> {
        if config.root_cert.as_ref().is_some_and(Vec::is_empty) {
            return Err(Error::Kubeconfig(
                "its certificate authority holds no certificate".into(),
            ));
        }
        if config.accept_invalid_certs {
            // Otherwise it loads the system's authorities all the same, and fails where there are
            // none.
            config.root_cert.get_or_insert_default();
        }
        let proxy = proxy::choose(&config, |name| {
            std::env::var(name).ok().filter(|_| !bypass_proxy)
        })?;
        let endpoint = Endpoint::new(&config, proxy)?;
        let layers = ServiceBuilder::new()
            .layer(config.base_uri_layer())
            .layer(
                config
                    .extra_headers_layer()
                    .map_err(|error| Error::kubeconfig(&error))?,
            )
            .option_layer(
                config
                    .auth_layer()
                    .map_err(|error| Error::kubeconfig(&error))?,
            )
            .map_err(BoxError::from);
        let [ordinary, priority] =
            [Pool::new(endpoint.clone()), Pool::new(endpoint)].map(|pool| Lane {
                service: BoxCloneSyncService::new(layers.service(pool.clone())),
                pool,
            });
        Ok(Self {
            server: config
                .cluster_url
                .to_string()
                .trim_end_matches('/')
                .to_owned(),
            namespace: config.default_namespace,
            authorities: config.root_cert.unwrap_or_default(),
            ordinary,
            priority,
        })
    }
}
