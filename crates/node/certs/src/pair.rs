//! A certificate with its key, and when to renew it.

use std::collections::BTreeSet;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;

use crate::Cause;

#[derive(Clone, Debug)]
pub(crate) struct Pair {
    pub key: Arc<CertifiedKey>,
    pub expires: Timestamp,
    pub renew_at: Timestamp,
    /// DNS names and addresses.
    pub names: BTreeSet<String>,
}

impl Pair {
    /// Reads a chain and its key from one PEM text, and checks that they belong together.
    pub fn parse(pem: &[u8]) -> Result<Self, Cause> {
        let mut chain = CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>()?;
        // A kubeconfig may name one file as both the certificate and the key.
        chain.dedup();
        let leaf = chain.first().ok_or("it holds no certificate")?.clone();
        let key = PrivateKeyDer::from_pem_slice(pem)
            .map_err(|error| format!("it holds no private key: {error}"))?;
        let key = Arc::new(CertifiedKey::from_der(chain, key, &crate::crypto())?);

        let facts = plimsoll_pki::CertificateInfo::of(leaf.clone())?;
        let [starts, expires] = [facts.not_before, facts.not_after]
            .map(|time| Timestamp::from_second(time).unwrap_or(Timestamp::MAX));
        // Drawn from the certificate, so that nodes spread out and a restart doesn't draw again.
        let draw = ring::digest::digest(&ring::digest::SHA256, &leaf).as_ref()[0];
        Ok(Self {
            key,
            expires,
            renew_at: renewal_time(starts, expires, draw),
            names: facts.hosts.into_iter().collect(),
        })
    }

    pub fn is_same(&self, other: &Self) -> bool {
        self.key.cert == other.key.cert
    }
}

/// From 70% of the lifetime for a draw of 0, to 90% for 255.
fn renewal_time(starts: Timestamp, expires: Timestamp, draw: u8) -> Timestamp {
    let lifetime = expires
        .as_second()
        .saturating_sub(starts.as_second())
        .max(0) as f64;
    let share = 0.7 + 0.2 * f64::from(draw) / 255.0;
    starts
        .checked_add(SignedDuration::from_millis(
            (lifetime * share * 1000.0).round() as i64,
        ))
        .unwrap_or(expires)
}

/// A new self-signed certificate and its key, as PEM.
pub(crate) fn self_signed(name: &str) -> Result<(String, String), rcgen::Error> {
    let key = plimsoll_pki::new_key()?;
    let mut request = rcgen::CertificateParams::new([name.to_owned()])?;
    request
        .distinguished_name
        .push(rcgen::DnType::CommonName, name);
    request.extended_key_usages = vec![rcgen::ExtendedKeyUsagePurpose::ServerAuth];
    // Nothing renews it, and whoever trusts it has pinned it.
    let now = time::OffsetDateTime::from(std::time::SystemTime::now());
    (request.not_before, request.not_after) =
        (now - time::Duration::HOUR, now + time::Duration::days(3650));
    Ok((request.self_signed(&key)?.pem(), key.serialize_pem()))
}

#[cfg(test)]
pub(crate) fn example(name: &str) -> Vec<u8> {
    let (certificate, key) = self_signed(name).unwrap();
    (certificate + &key).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn renewal_lies_between_70_and_90_percent() {
        let second = |second| Timestamp::from_second(second).unwrap();
        assert_eq!(renewal_time(second(1000), second(2000), 0), second(1700));
        assert_eq!(renewal_time(second(1000), second(2000), 255), second(1900));
    }

    #[test]
    fn a_torn_or_mismatched_pair_is_refused() {
        let whole = example("2001:db8::1");
        assert_eq!(
            Pair::parse(&whole).unwrap().names,
            ["2001:db8::1".to_owned()].into()
        );
        for length in 0..whole.len() - 10 {
            assert!(Pair::parse(&whole[..length]).is_err(), "cut at {length}");
        }
        let mixed = self_signed("a").unwrap().0 + &self_signed("a").unwrap().1;
        assert!(Pair::parse(mixed.as_bytes()).is_err());
    }
}
