//! Finds the best client credential on disk, and decides when to replace it.

use std::path::PathBuf;

use jiff::Timestamp;

use crate::pair::Pair;
use crate::store::Store;
use crate::{Cause, kubeconfig};

/// Where a node's client credentials may be.
#[derive(Clone)]
pub(crate) struct Places {
    pub kubeconfig: PathBuf,
    pub bootstrap: Option<PathBuf>,
    pub store: Store,
    pub rotate: bool,
}

#[derive(Clone, Debug)]
pub(crate) enum Holding {
    Stored(Pair),
    InKubeconfig(Pair),
    /// A token, or a credential that the API client alone can judge.
    Other,
}

impl Holding {
    pub fn pair(&self) -> Option<&Pair> {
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

impl Places {
    /// The bootstrap kubeconfig, if it is there. kubeadm deletes it, and leaves the flag.
    pub fn bootstrap(&self) -> Option<&PathBuf> {
        self.bootstrap.as_ref().filter(|file| file.exists())
    }

    /// What to use now. It may be expired, if there is nothing better. It mends what the other
    /// files allow.
    pub fn survey(&self, now: Timestamp) -> Result<Holding, Cause> {
        let own = kubeconfig::check(&self.kubeconfig)
            .and_then(|()| kubeconfig::client_pem(&self.kubeconfig));
        let own = own.and_then(|pem| pem.map(|pem| Ok((Pair::parse(&pem)?, pem))).transpose());
        let is_valid = own
            .as_ref()
            .is_ok_and(|own| own.as_ref().is_none_or(|(pair, _)| now < pair.expires));

        // A rotating node leaves its kubeconfig's first certificate behind. Another turns to the
        // store only in need.
        let stored = (self.rotate || !is_valid && self.bootstrap.is_some())
            .then(|| self.store.load())
            .flatten();
        if let Some(pair) = stored.filter(|pair| now < pair.expires || !is_valid) {
            if let Err(cause) = kubeconfig::check(&self.kubeconfig) {
                kubeconfig::write(
                    &self.kubeconfig,
                    self.bootstrap().ok_or(cause)?,
                    &self.store.current(),
                )?;
            }
            return Ok(Holding::Stored(pair));
        }
        let Some((pair, pem)) = own? else {
            return Ok(Holding::Other);
        };
        if self.rotate && is_valid {
            // `kubeadm init` points the kubeconfig at the store only if it finds this file.
            match self.store.save(&pem, now) {
                Ok(()) => return Ok(Holding::Stored(pair)),
                Err(error) => tracing::warn!("{error}"),
            }
        }
        Ok(Holding::InKubeconfig(pair))
    }
}

/// When to ask for a new certificate, if ever.
pub(crate) fn due(holding: Option<&Holding>, rotate: bool) -> Option<Timestamp> {
    match holding.map(Holding::pair) {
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
             clusters: [{{name: b, cluster: {{server: 'https://127.0.0.1:1', certificate-authority: ca.crt}}}}]\n\
             users: [{{name: c, user: {{{user}}}}}]"
        )
    }

    fn places(directory: &tempfile::TempDir, rotate: bool) -> Places {
        let (kubeconfig, bootstrap) = (
            directory.path().join("kubelet.conf"),
            Some(directory.path().join("boot.conf")),
        );
        Places {
            kubeconfig,
            bootstrap,
            store: Store::new(directory.path(), "kubelet-client"),
            rotate,
        }
    }

    fn held(places: &Places) -> String {
        places
            .survey(Timestamp::now())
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
        let rotating = places(&directory, true);
        let (certificate, key) = self_signed("first").unwrap();
        let (certificate, key) = (
            BASE64_STANDARD.encode(certificate),
            BASE64_STANDARD.encode(key),
        );
        let user = format!("client-certificate-data: {certificate}, client-key-data: {key}");
        fs::write(&rotating.kubeconfig, kubeconfig(&user)).unwrap();
        assert_eq!(held(&rotating), "first");
        assert!(rotating.store.load().unwrap().names.contains("first"));

        rotating
            .store
            .save(&example("second"), Timestamp::now())
            .unwrap();
        assert_eq!(held(&rotating), "second");
        assert_eq!(held(&places(&directory, false)), "first");
    }

    #[test]
    fn a_torn_kubeconfig_is_written_again_from_the_bootstrap_one() {
        let directory = tempfile::tempdir().unwrap();
        let places = places(&directory, false);
        fs::write(&places.kubeconfig, &kubeconfig("")[..40]).unwrap();
        fs::write(
            directory.path().join("boot.conf"),
            kubeconfig("token: secret"),
        )
        .unwrap();
        assert!(places.survey(Timestamp::now()).is_err());

        places
            .store
            .save(&example("kept"), Timestamp::now())
            .unwrap();
        assert_eq!(held(&places), "kept");
        let written = fs::read_to_string(&places.kubeconfig).unwrap();
        assert!(
            written.contains(directory.path().join("ca.crt").to_str().unwrap())
                && !written.contains("secret")
        );
        assert!(matches!(
            places.survey(Timestamp::now()).unwrap(),
            Holding::InKubeconfig(_)
        ));
    }

    #[test]
    fn only_rotation_renews_early() {
        let pair = Pair::parse(&example("a")).unwrap();
        let holding = Holding::Stored(pair.clone());
        assert_eq!(due(Some(&holding), true), Some(pair.renew_at));
        assert_eq!(due(Some(&holding), false), Some(pair.expires));
        assert_eq!(due(Some(&Holding::Other), false), None);
        assert_eq!(due(None, false), Some(Timestamp::UNIX_EPOCH));
    }
}
