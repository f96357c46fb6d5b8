//! A certificate with its key, and when to renew it.

use std::collections::BTreeSet;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use rustls::sign::CertifiedKey;

/// A certificate chain with its private key.
#[derive(Clone, Debug)]
pub(crate) struct CertificatePair {
    pub key: Arc<CertifiedKey>,
    pub expires: Timestamp,
    pub renew_at: Timestamp,
    /// The DNS names and IP addresses that the certificate is for.
    pub names: BTreeSet<String>,
}

impl CertificatePair {
    /// Reads a chain and its key from one PEM text, and checks that they belong together.
    pub fn parse(pem: &[u8]) -> Result<Self, plimsoll_pki::Error> {
        let key = Arc::new(plimsoll_pki::certified_key(pem)?);
        let leaf = key.end_entity_cert()?.clone().into_owned();
        let info = plimsoll_pki::CertificateInfo::of(leaf.clone())?;
        let [starts, expires] = [info.not_before, info.not_after]
            .map(|time| Timestamp::from_second(time).unwrap_or(Timestamp::MAX));
        // The jitter comes from the certificate, so that nodes renew at different times and a
        // restart doesn't change the time.
        let jitter = ring::digest::digest(&ring::digest::SHA256, &leaf).as_ref()[0];
        Ok(Self {
            key,
            expires,
            renew_at: renewal_time(starts, expires, jitter),
            names: info.hosts.into_iter().collect(),
        })
    }

    pub fn is_same(&self, other: &Self) -> bool {
        self.key.cert == other.key.cert
    }
}

/// Picks a time from 70% of the lifetime, for a jitter of 0, to 90%, for 255.
fn renewal_time(starts: Timestamp, expires: Timestamp, jitter: u8) -> Timestamp {
    let lifetime = expires
        .as_second()
        .saturating_sub(starts.as_second())
        .max(0) as f64;
    let share = 0.7 + 0.2 * f64::from(jitter) / 255.0;
    starts
        .checked_add(SignedDuration::from_millis(
            (lifetime * share * 1000.0).round() as i64,
        ))
        .unwrap_or(expires)
}

/// Makes a self-signed certificate and its key, as PEM.
pub(crate) fn self_signed(name: &str) -> Result<(String, String), rcgen::Error> {
    let key = plimsoll_pki::new_key()?;
    let mut request = rcgen::CertificateParams::new([name.to_owned()])?;
    request
        .distinguished_name
        .push(rcgen::DnType::CommonName, name);
    request.extended_key_usages = vec![rcgen::ExtendedKeyUsagePurpose::ServerAuth];
    // It lasts ten years, because nothing renews it and whoever trusts it has pinned it.
    let now = time::OffsetDateTime::from(std::time::SystemTime::now());
    request.not_before = now - time::Duration::HOUR;
    request.not_after = now + time::Duration::days(3650);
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
            CertificatePair::parse(&whole).unwrap().names,
            ["2001:db8::1".to_owned()].into()
        );
        for length in 0..whole.len() - 10 {
            assert!(
                CertificatePair::parse(&whole[..length]).is_err(),
                "cut at {length}"
            );
        }
        let mixed = self_signed("a").unwrap().0 + &self_signed("a").unwrap().1;
        assert!(CertificatePair::parse(mixed.as_bytes()).is_err());
    }
}
