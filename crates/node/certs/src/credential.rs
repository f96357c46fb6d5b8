//! Finds the best client credential on disk, and decides when it is due for renewal.

use std::path::PathBuf;

use jiff::Timestamp;

use crate::error::CertificateError;
use crate::kubeconfig;
use crate::pair::CertificatePair;
use crate::store::CertificateStore;

/// The places where a node's client credential may be.
#[derive(Clone)]
pub(crate) struct CredentialSources {
    pub kubeconfig: PathBuf,
    pub bootstrap: Option<PathBuf>,
    pub store: CertificateStore,
    /// The setting `rotateCertificates`.
    pub rotate: bool,
}

/// What the node authenticates with.
#[derive(Clone, Debug)]
pub(crate) enum Credential {
    /// The current certificate in the certificate store.
    Stored(CertificatePair),
    /// A certificate that the kubeconfig holds or names.
    InKubeconfig(CertificatePair),
    /// A token, or another credential whose validity only the API server can tell.
    Other,
}

impl Credential {
    pub fn pair(&self) -> Option<&CertificatePair> {
        match self {
            Self::Stored(pair) | Self::InKubeconfig(pair) => Some(pair),
            Self::Other => None,
        }
    }

    pub fn is_same(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Stored(a), Self::Stored(b)) | (Self::InKubeconfig(a), Self::InKubeconfig(b)) => {
                a.is_same(b)
            }
            (Self::Other, Self::Other) => true,
            _ => false,
        }
    }

    pub fn is_valid(&self, now: Timestamp) -> bool {
        self.pair().is_none_or(|pair| now < pair.expires)
    }
}

impl CredentialSources {
    /// The bootstrap kubeconfig, if the file exists. kubeadm deletes it, and leaves the flag.
    pub fn bootstrap(&self) -> Option<&PathBuf> {
        self.bootstrap.as_ref().filter(|file| file.exists())
    }

    /// Picks the credential to use at `now`. It may be expired, if there is nothing better.
    ///
    /// On the way it rewrites a damaged kubeconfig from the bootstrap one, and under rotation
    /// copies the kubeconfig's certificate into the store.
    pub fn select(&self, now: Timestamp) -> Result<Credential, CertificateError> {
        let own = self.kubeconfig_certificate();
        let is_valid = own
            .as_ref()
            .is_ok_and(|own| own.as_ref().is_none_or(|(pair, _)| now < pair.expires));

        // With rotation, the store has the newest certificate. Without, it is used only if the
        // kubeconfig's is unusable.
        let use_store = self.rotate || (!is_valid && self.bootstrap.is_some());
        let stored = if use_store { self.store.load() } else { None };
        if let Some(pair) = stored.filter(|pair| now < pair.expires || !is_valid) {
            if let Err(cause) = kubeconfig::check(&self.kubeconfig) {
                kubeconfig::write(
                    &self.kubeconfig,
                    self.bootstrap().ok_or(cause)?,
                    &self.store.current(),
                )?;
            }
            return Ok(Credential::Stored(pair));
        }
        let Some((pair, pem)) = own? else {
            return Ok(Credential::Other);
        };
        if self.rotate && is_valid {
            // `kubeadm init` points the kubeconfig at the store only if it finds this file.
            match self.store.save(&pem, now) {
                Ok(()) => return Ok(Credential::Stored(pair)),
                Err(error) => tracing::warn!("{error}"),
            }
        }
        Ok(Credential::InKubeconfig(pair))
    }

    /// The kubeconfig's client certificate and its PEM text, or `None` if it has another
    /// credential.
    fn kubeconfig_certificate(
        &self,
    ) -> Result<Option<(CertificatePair, Vec<u8>)>, CertificateError> {
        kubeconfig::check(&self.kubeconfig)?;
        let Some(pem) = kubeconfig::client_pem(&self.kubeconfig)? else {
            return Ok(None);
        };
        Ok(Some((CertificatePair::parse(&pem)?, pem)))
    }
}

/// Returns when to request a new certificate, or `None` for never.
pub(crate) fn renewal_due(credential: Option<&Credential>, rotate: bool) -> Option<Timestamp> {
    match credential.map(Credential::pair) {
        None => Some(Timestamp::UNIX_EPOCH),
        Some(None) => rotate.then_some(Timestamp::UNIX_EPOCH),
        Some(Some(pair)) => Some(if rotate { pair.renew_at } else { pair.expires }),
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use base64::prelude::{BASE64_STANDARD, Engine};

    use super::*;
    use crate::pair::{example, self_signed};

    fn kubeconfig(user: &str) -> String {
        format!(
            "current-context: a\ncontexts: [{{name: a, context: {{cluster: b, user: c}}}}]\n\
             clusters: [{{name: b, cluster: \
             {{server: 'https://127.0.0.1:1', certificate-authority: ca.crt}}}}]\n\
             users: [{{name: c, user: {{{user}}}}}]"
        )
    }

    fn sources(directory: &tempfile::TempDir, rotate: bool) -> CredentialSources {
        CredentialSources {
            kubeconfig: directory.path().join("kubelet.conf"),
            bootstrap: Some(directory.path().join("boot.conf")),
            store: CertificateStore::new(directory.path(), "kubelet-client"),
            rotate,
        }
    }

    fn current(sources: &CredentialSources) -> String {
        sources
            .select(Timestamp::now())
            .unwrap()
            .pair()
            .unwrap()
            .names
            .first()
            .unwrap()
            .clone()
    }

    #[test]
    fn an_embedded_certificate_is_stored_and_then_superseded_only_with_rotation() {
        let directory = tempfile::tempdir().unwrap();
        let rotating = sources(&directory, true);
        let (certificate, key) = self_signed("first").unwrap();
        let certificate = BASE64_STANDARD.encode(certificate);
        let key = BASE64_STANDARD.encode(key);
        let user = format!("client-certificate-data: {certificate}, client-key-data: {key}");
        fs::write(&rotating.kubeconfig, kubeconfig(&user)).unwrap();
        assert_eq!(current(&rotating), "first");
        assert!(rotating.store.load().unwrap().names.contains("first"));

        rotating
            .store
            .save(&example("second"), Timestamp::now())
            .unwrap();
        assert_eq!(current(&rotating), "second");
        assert_eq!(current(&sources(&directory, false)), "first");
    }

    #[test]
    fn a_torn_kubeconfig_is_written_again_from_the_bootstrap_one() {
        let directory = tempfile::tempdir().unwrap();
        let sources = sources(&directory, false);
        fs::write(&sources.kubeconfig, &kubeconfig("")[..40]).unwrap();
        fs::write(
            directory.path().join("boot.conf"),
            kubeconfig("token: secret"),
        )
        .unwrap();
        assert!(sources.select(Timestamp::now()).is_err());

        sources
            .store
            .save(&example("kept"), Timestamp::now())
            .unwrap();
        assert_eq!(current(&sources), "kept");
        let written = fs::read_to_string(&sources.kubeconfig).unwrap();
        assert!(
            written.contains(directory.path().join("ca.crt").to_str().unwrap())
                && !written.contains("secret")
        );
        assert!(matches!(
            sources.select(Timestamp::now()).unwrap(),
            Credential::InKubeconfig(_)
        ));
    }

    #[test]
    fn only_rotation_renews_early() {
        let pair = CertificatePair::parse(&example("a")).unwrap();
        let credential = Credential::Stored(pair.clone());
        assert_eq!(renewal_due(Some(&credential), true), Some(pair.renew_at));
        assert_eq!(renewal_due(Some(&credential), false), Some(pair.expires));
        assert_eq!(renewal_due(Some(&Credential::Other), false), None);
        assert_eq!(renewal_due(None, false), Some(Timestamp::UNIX_EPOCH));
    }
}
