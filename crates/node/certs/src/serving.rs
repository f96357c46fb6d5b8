//! The certificate of the agent's HTTPS port: issued by the cluster, given as files, or
//! self-signed.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::NodeAddress;
use plimsoll_api::Client;
use plimsoll_base::atomic_file::{PRIVATE, PUBLIC};
use plimsoll_node_config::NodeSettings;
use plimsoll_pki::{Reloading, read_files};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use tokio::sync::watch;

use crate::csr::{self, Purpose};
use crate::pair::{CertificatePair, self_signed};
use crate::store::{CertificateStore, write_durably};
use crate::{Error, sleep_toward};

/// Gives each TLS handshake the certificate that is current at that moment.
#[derive(Clone, Debug)]
pub struct ServingCertificate(Arc<ServingSources>);

impl ServingCertificate {
    /// The resolver to give to rustls.
    pub fn resolver(&self) -> Arc<dyn ResolvesServerCert> {
        self.0.clone()
    }
}

/// Where the certificate can come from, in order of preference.
#[derive(Debug)]
struct ServingSources {
    /// Issued by the cluster, under `serverTLSBootstrap`.
    issued: watch::Receiver<Option<CertificatePair>>,
    /// `tlsCertFile` and `tlsPrivateKeyFile`.
    files: Option<Reloading<CertificatePair>>,
    self_signed: Option<CertificatePair>,
}

impl ResolvesServerCert for ServingSources {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let issued = self.issued.borrow().clone();
        issued
            .or_else(|| self.files.as_ref()?.current())
            .or_else(|| self.self_signed.clone())
            .map(|pair| pair.key)
    }
}

/// Sets up the serving certificate. With `serverTLSBootstrap`, it requests one for `addresses` in
/// the background, once there are any, and keeps it renewed.
pub fn serving_certificate(
    settings: &Arc<NodeSettings>,
    client: Option<Client>,
    addresses: watch::Receiver<Vec<NodeAddress>>,
) -> Result<ServingCertificate, Error> {
    let (sender, issued) = watch::channel(None);
    if settings.server_tls_bootstrap && settings.enable_server {
        let store = CertificateStore::new(&settings.cert_dir, "kubelet-server");
        sender.send_replace(store.load());
        let client = client.ok_or(Error::BootstrapWithoutApi)?;
        tokio::spawn(rotate(
            client,
            settings.node_name.clone(),
            store,
            addresses,
            sender,
        ));
    }
    let mut sources = ServingSources {
        issued,
        files: None,
        self_signed: None,
    };
    if let (Some(certificate), Some(key)) =
        (&settings.tls_cert_file, &settings.tls_private_key_file)
    {
        let files = vec![certificate.clone(), key.clone()];
        sources.files = Some(Reloading::new(files, CertificatePair::parse));
    } else {
        sources.self_signed = Some(load_or_self_sign(settings).map_err(Error::SelfSigning)?);
    }
    Ok(ServingCertificate(Arc::new(sources)))
}

/// Loads `kubelet.crt` and `kubelet.key`, or makes them if need be. A certificate that only bridges
/// the wait for an issued one isn't saved.
fn load_or_self_sign(settings: &NodeSettings) -> Result<CertificatePair, plimsoll_pki::Error> {
    let files = ["kubelet.crt", "kubelet.key"].map(|name| settings.cert_dir.join(name));
    let cause = match read_files(&files).and_then(|pem| CertificatePair::parse(pem.as_bytes())) {
        Ok(pair) => return Ok(pair),
        Err(cause) => cause,
    };
    let (certificate, key) = self_signed(&settings.node_name)?;
    if !settings.server_tls_bootstrap && settings.enable_server {
        let [certificate_file, key_file] = &files;
        if certificate_file.exists() {
            tracing::warn!("replacing {}: {cause}", certificate_file.display());
        }
        let saved = write_durably(key_file, key.as_bytes(), PRIVATE)
            .and_then(|()| write_durably(certificate_file, certificate.as_bytes(), PUBLIC));
        if let Err(error) = saved {
            tracing::warn!("the self-signed certificate lasts only until the next start: {error}");
        }
    }
    CertificatePair::parse((certificate + &key).as_bytes())
}

/// Requests a new certificate whenever the current one is due, or lacks one of the node's
/// addresses.
async fn rotate(
    client: Client,
    node: String,
    store: CertificateStore,
    mut addresses: watch::Receiver<Vec<NodeAddress>>,
    issued: watch::Sender<Option<CertificatePair>>,
) {
    let mut backoff = csr::backoff();
    loop {
        let names = names_of(&addresses.borrow_and_update());
        let due = renewal_due(issued.borrow().as_ref(), &names);
        let step = async {
            if Timestamp::now() < due {
                backoff.reset();
                return sleep_toward(due).await;
            }
            let request =
                csr::request_certificate(&client, &node, Purpose::Serving(&names), &store);
            match Box::pin(request).await {
                Ok(pair) => drop(issued.send_replace(Some(pair))),
                Err(cause) => tracing::warn!("can't get a serving certificate: {cause}"),
            }
            // This also waits after a success: if the signer leaves a name out, the new certificate
            // is due at once.
            backoff.wait().await;
        };
        let addresses_changed = async {
            addresses
                .wait_for(|now| names_of(now) != names)
                .await
                .is_ok()
        };
        tokio::select! {
            () = step => {}
            true = addresses_changed => {}
        }
    }
}

/// The node's host names and IP addresses, with each address in its canonical spelling.
fn names_of(addresses: &[NodeAddress]) -> BTreeSet<String> {
    let names = addresses
        .iter()
        .map(|address| &address.address)
        .filter(|name| !name.is_empty());
    names
        .map(|name| {
            name.parse::<IpAddr>()
                .map_or_else(|_| name.clone(), |address| address.to_string())
        })
        .collect()
}

/// Returns when to request a certificate for these names.
fn renewal_due(current: Option<&CertificatePair>, names: &BTreeSet<String>) -> Timestamp {
    match current {
        _ if names.is_empty() => Timestamp::MAX,
        Some(pair) if pair.names.is_superset(names) => pair.renew_at,
        _ => Timestamp::UNIX_EPOCH,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pair::example;

    #[test]
    fn a_new_address_makes_the_certificate_due() {
        let names = |address: &str| {
            names_of(&[NodeAddress {
                address: address.into(),
                type_: "InternalIP".into(),
            }])
        };
        let pair = CertificatePair::parse(&example("2001:db8::1")).unwrap();
        assert_eq!(
            renewal_due(Some(&pair), &names("2001:DB8:0::1")),
            pair.renew_at
        );
        assert_eq!(
            renewal_due(Some(&pair), &names("192.0.2.7")),
            Timestamp::UNIX_EPOCH
        );
        assert_eq!(renewal_due(None, &names("")), Timestamp::MAX);
    }
}
