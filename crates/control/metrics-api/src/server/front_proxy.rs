//! Recognises the API server by its front-proxy certificate, and then believes whom its headers
//! name.

use std::collections::BTreeMap;
use std::path::PathBuf;

use http::HeaderMap;
use percent_encoding::percent_decode_str;
use plimsoll_api::{Client, WatchEvent};
use plimsoll_pki::Reloading;
use plimsoll_serving::{ClientCas, UserInfo};
use rustls::pki_types::CertificateDer;
use serde::Deserialize;
use tokio::sync::watch;

const NAME: &str = "extension-apiserver-authentication";

#[derive(Deserialize)]
struct ConfigMap {
    #[serde(default)]
    data: BTreeMap<String, String>,
}

pub struct FrontProxy {
    /// The last good contents of the ConfigMap in which the API server publishes its
    /// `--requestheader-*` flags.
    published: watch::Receiver<Option<Trust>>,
    /// With these, whoever may write that ConfigMap can't add an authority.
    required: Option<Reloading<ClientCas>>,
}

type Cause = Box<dyn std::error::Error + Send + Sync>;

struct Trust {
    authorities: ClientCas,
    /// Empty allows any certificate from the authorities.
    names: Vec<String>,
    username_headers: Vec<String>,
    uid_headers: Vec<String>,
    group_headers: Vec<String>,
    extra_prefixes: Vec<String>,
}

impl FrontProxy {
    /// Returns once there is a usable ConfigMap.
    pub async fn follow(client: &Client, ca_file: Option<PathBuf>) -> Self {
        let mut maps =
            client.watch::<ConfigMap>(plimsoll_serving::component::AUTHENTICATION_CONFIG_MAP);
        let (sender, mut trust) = watch::channel(None);
        tokio::spawn(async move {
            loop {
                let map = match maps.next().await {
                    WatchEvent::Listed(mut all) => all.pop(),
                    WatchEvent::Changed(map) => Some(map),
                    WatchEvent::Deleted(_) => None,
                };
                match map
                    .ok_or("there is none".into())
                    .and_then(|map| Trust::parse(&map.data))
                {
                    Ok(new) => drop(sender.send_replace(Some(new))),
                    Err(cause) => {
                        tracing::warn!("waiting for a usable ConfigMap kube-system/{NAME}: {cause}")
                    }
                }
            }
        });
        let _ = trust.wait_for(Option::is_some).await;
        Self {
            published: trust,
            required: ca_file.map(|file| Reloading::new(vec![file], ClientCas::parse)),
        }
    }

    pub fn identify(
        &self,
        chain: &[CertificateDer],
        headers: &HeaderMap,
    ) -> Result<UserInfo, Cause> {
        if let Some(required) = &self.required {
            let (leaf, intermediates) = chain.split_first().ok_or("it showed no certificate")?;
            required
                .current()
                .ok_or("--requestheader-client-ca-file is unusable")?
                .authenticate(leaf, intermediates)?;
        }
        self.published
            .borrow()
            .as_ref()
            .ok_or("no front proxy is known")?
            .identify(chain, headers)
    }
}

impl Trust {
    fn parse(data: &BTreeMap<String, String>) -> Result<Self, Cause> {
        let list = |key: &str| {
            let parsed = data
                .get(key)
                .filter(|text| !text.is_empty())
                .map(|text| serde_json::from_str(text));
            let list: Option<Vec<String>> = parsed
                .unwrap_or(Ok(None))
                .map_err(|cause| format!("{key}: {cause}"))?;
            Ok::<_, String>(list.unwrap_or_default())
        };
        let pem = data
            .get("requestheader-client-ca-file")
            .ok_or("the API server has no --requestheader-client-ca-file")?;
        Ok(Self {
            authorities: ClientCas::parse(pem.as_bytes())?,
            names: list("requestheader-allowed-names")?,
            username_headers: list("requestheader-username-headers")?,
            uid_headers: list("requestheader-uid-headers")?,
            group_headers: list("requestheader-group-headers")?,
            extra_prefixes: list("requestheader-extra-headers-prefix")?,
        })
    }

    fn identify(&self, chain: &[CertificateDer], headers: &HeaderMap) -> Result<UserInfo, Cause> {
        let (leaf, intermediates) = chain.split_first().ok_or("it showed no certificate")?;
        let proxy = self.authorities.authenticate(leaf, intermediates)?.username;
        if !self.names.is_empty() && !self.names.contains(&proxy) {
            return Err(format!("{proxy:?} is not among the front proxy's allowed names").into());
        }
        let text =
            |value: &http::HeaderValue| String::from_utf8_lossy(value.as_bytes()).into_owned();
        let values = |names: &[String]| -> Vec<_> {
            names
                .iter()
                .flat_map(|name| headers.get_all(name))
                .map(text)
                .filter(|value| !value.is_empty())
                .collect()
        };
        let mut user = UserInfo {
            username: values(&self.username_headers)
                .into_iter()
                .next()
                .ok_or("its headers name no user")?,
            uid: values(&self.uid_headers)
                .into_iter()
                .next()
                .unwrap_or_default(),
            groups: values(&self.group_headers),
            extra: BTreeMap::new(),
        };
        for prefix in self
            .extra_prefixes
            .iter()
            .map(|prefix| prefix.to_ascii_lowercase())
        {
            for (name, value) in headers {
                if let Some(key) = name.as_str().strip_prefix(&prefix) {
                    user.extra
                        .entry(percent_decode_str(key).decode_utf8_lossy().into())
                        .or_default()
                        .push(text(value));
                }
            }
        }
        Ok(user.authenticated())
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use plimsoll_pki::{Authority, CertificateSpec, CertificateUsage};
    use rustls::pki_types::pem::PemObject;

    use super::*;

    #[test]
    fn only_an_allowed_name_from_the_proxys_authority_speaks_for_a_user() {
        let hour = Duration::from_secs(3600);
        let [ours, other] = [(); 2].map(|()| Authority::generate("proxy", hour).unwrap());
        let data = [
            ("client-ca-file", ours.certificate()),
            ("allowed-names", r#"["front"]"#),
            ("username-headers", r#"["X-User"]"#),
            ("group-headers", r#"["X-Group"]"#),
            ("extra-headers-prefix", r#"["X-Extra-"]"#),
        ];
        let trust = Trust::parse(
            &data
                .map(|(key, value)| (format!("requestheader-{key}"), value.into()))
                .into(),
        )
        .unwrap();
        let headers = [
            ("x-user", "u"),
            ("x-group", "a"),
            ("x-group", "b"),
            ("x-extra-k%2fl", "v"),
        ];
        let headers = headers
            .iter()
            .map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()))
            .collect();
        let identify = |authority: &Authority, user, headers: &HeaderMap| {
            let leaf = authority
                .issue(
                    CertificateSpec {
                        user,
                        group: None,
                        hosts: &[],
                        usage: CertificateUsage::Client,
                    },
                    hour,
                )
                .unwrap();
            trust.identify(
                &[CertificateDer::from_pem_slice(leaf.certificate.as_bytes()).unwrap()],
                headers,
            )
        };
        let user = identify(&ours, "front", &headers).unwrap();
        assert_eq!(
            (user.username, user.groups.join(" ")),
            ("u".into(), "a b system:authenticated".into())
        );
        assert_eq!(user.extra["k/l"], ["v"]);
        assert!(
            identify(&ours, "back", &headers)
                .unwrap_err()
                .to_string()
                .contains("allowed names")
        );
        assert!(identify(&other, "front", &headers).is_err());
        assert!(identify(&ours, "front", &HeaderMap::new()).is_err());
        assert!(trust.identify(&[], &headers).is_err());
    }
}
