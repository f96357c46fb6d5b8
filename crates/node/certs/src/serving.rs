//! The certificate of the agent's HTTPS port: issued by the cluster, given as files, or
//! self-signed.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::NodeAddress;
use plimsoll_api::Client;
use plimsoll_node_config::NodeSettings;
use plimsoll_pki::{Reloading, read_files};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use tokio::sync::watch;

use crate::pair::{Pair, self_signed};
use crate::request::{self, Purpose};
use crate::store::{Store, write_whole};
use crate::{Cause, Error, nap};

/// Gives each TLS handshake the certificate that is current at that moment.
#[derive(Clone, Debug)]
pub struct ServingCertificate(Arc<Sources>);

impl ServingCertificate {
    pub fn resolver(&self) -> Arc<dyn ResolvesServerCert> {
        self.0.clone()
    }
}

/// In order of preference.
#[derive(Debug)]
struct Sources {
    issued: watch::Receiver<Option<Pair>>,
    files: Option<Reloading<Pair>>,
    in_memory: Option<Pair>,
}

impl ResolvesServerCert for Sources {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let issued = self.issued.borrow().clone();
        issued
            .or_else(|| self.files.as_ref()?.current())
            .or_else(|| self.in_memory.clone())
            .map(|pair| pair.key)
    }
}

/// With `serverTLSBootstrap`, it asks for a certificate for `addresses` in the background, once
/// there are any.
pub fn serving_certificate(
    settings: &Arc<NodeSettings>,
    client: Option<Client>,
    addresses: watch::Receiver<Vec<NodeAddress>>,
) -> Result<ServingCertificate, Error> {
    let (sender, issued) = watch::channel(None);
    if settings.server_tls_bootstrap && settings.enable_server {
        let store = Store::new(&settings.cert_dir, "kubelet-server");
        sender.send_replace(store.load());
        let client = client.ok_or(Error::BootstrapWithoutApi)?;
        tokio::spawn(keep_issued(
            client,
            settings.node_name.clone(),
            store,
            addresses,
            sender,
        ));
    }
    let (files, in_memory) = match settings
        .tls_cert_file
        .clone()
        .zip(settings.tls_private_key_file.clone())
    {
        Some((certificate, key)) => (
            Some(Reloading::new(vec![certificate, key], Pair::parse)),
            None,
        ),
        None => (
            None,
            Some(own(settings).map_err(|cause| Error::SelfSigning(cause.to_string()))?),
        ),
    };
    Ok(ServingCertificate(Arc::new(Sources {
        issued,
        files,
        in_memory,
    })))
}

/// `kubelet.crt` and `kubelet.key`, made if need be. One that only bridges the wait for an issued
/// one isn't saved.
fn own(settings: &NodeSettings) -> Result<Pair, Cause> {
    let files = ["kubelet.crt", "kubelet.key"].map(|name| settings.cert_dir.join(name));
    let cause = match read_files(&files)
        .map_err(Cause::from)
        .and_then(|pem| Pair::parse(pem.as_bytes()))
    {
        Ok(pair) => return Ok(pair),
        Err(cause) => cause,
    };
    let (certificate, key) = self_signed(&settings.node_name)?;
    if !settings.server_tls_bootstrap && settings.enable_server {
        if files[0].exists() {
            tracing::warn!("replacing {}: {cause}", files[0].display());
        }
        let saved = write_whole(&files[1], key.as_bytes(), 0o600);
        if let Err(error) =
            saved.and_then(|()| write_whole(&files[0], certificate.as_bytes(), 0o644))
        {
            tracing::warn!("the self-signed certificate lasts only until the next start: {error}");
        }
    }
    Pair::parse((certificate + &key).as_bytes())
}

async fn keep_issued(
    client: Client,
    node: String,
    store: Store,
    mut addresses: watch::Receiver<Vec<NodeAddress>>,
    issued: watch::Sender<Option<Pair>>,
) {
    let mut pauses = request::pauses();
    loop {
        let names = names_of(&addresses.borrow_and_update());
        let due = due(issued.borrow().as_ref(), &names);
        let step = async {
            if Timestamp::now() < due {
                pauses.reset();
                return nap(due).await;
            }
            match Box::pin(request::obtain(
                &client,
                &node,
                Purpose::Serving(&names),
                &store,
            ))
            .await
            {
                Ok(pair) => drop(issued.send_replace(Some(pair))),
                Err(cause) => tracing::warn!("can't get a serving certificate: {cause}"),
            }
            // After a success too: a signer may leave a name out, and then the new certificate is
            // due at once.
            pauses.wait().await;
        };
        let moved = async {
            addresses
                .wait_for(|now| names_of(now) != names)
                .await
                .is_ok()
        };
        tokio::select! {
            () = step => {}
            true = moved => {}
        }
    }
}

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

fn due(held: Option<&Pair>, names: &BTreeSet<String>) -> Timestamp {
    match held {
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
        let pair = Pair::parse(&example("2001:db8::1")).unwrap();
        assert_eq!(due(Some(&pair), &names("2001:DB8:0::1")), pair.renew_at);
        assert_eq!(due(Some(&pair), &names("192.0.2.7")), Timestamp::UNIX_EPOCH);
        assert_eq!(due(None, &names("")), Timestamp::MAX);
    }
}
