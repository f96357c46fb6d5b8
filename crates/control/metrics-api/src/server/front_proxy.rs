//! Request-header authentication. The API server proves that it is the front proxy with a client
//! certificate, and names the real user in headers.

use std::collections::BTreeMap;
use std::path::PathBuf;

use http::{HeaderMap, HeaderValue};
use percent_encoding::percent_decode_str;
use plimsoll_api::{Client, WatchEvent};
use plimsoll_pki::Reloading;
use plimsoll_serving::component::AUTHENTICATION_CONFIG_MAP;
use plimsoll_serving::{CertificateError, ClientCas, UserInfo};
use rustls::pki_types::CertificateDer;
use serde::Deserialize;
use tokio::sync::watch;

/// Why a caller isn't accepted as the front proxy.
#[derive(Debug, thiserror::Error)]
pub enum AuthenticationError {
    #[error("it showed no certificate")]
    NoCertificate,
    #[error(transparent)]
    Certificate(#[from] CertificateError),
    #[error("{0:?} is not among the front proxy's allowed names")]
    NameNotAllowed(String),
    #[error("its headers name no user")]
    NoUser,
    #[error("--requestheader-client-ca-file is unusable")]
    CaFileUnusable,
    #[error("no front proxy is known")]
    NotConfigured,
}

/// Why the ConfigMap in which the API server publishes its settings can't be used.
#[derive(Debug, thiserror::Error)]
enum ConfigMapError {
    #[error("there is none")]
    Missing,
    #[error("the API server has no --requestheader-client-ca-file")]
    NoClientCa,
    #[error(transparent)]
    ClientCa(#[from] CertificateError),
    #[error("{key}: {cause}")]
    InvalidList {
        key: &'static str,
        cause: serde_json::Error,
    },
}

#[derive(Deserialize)]
struct ConfigMap {
    #[serde(default)]
    data: BTreeMap<String, String>,
}

pub struct FrontProxy {
    /// The last usable contents of the ConfigMap.
    config: watch::Receiver<Option<RequestHeaderConfig>>,
    /// The authorities from our own flag. A caller must pass these too, so that whoever may write
    /// the ConfigMap can't add an authority.
    required_cas: Option<Reloading<ClientCas>>,
}

/// The API server's `--requestheader-*` flags.
struct RequestHeaderConfig {
    client_cas: ClientCas,
    /// If there are none, any certificate from `client_cas` is allowed.
    allowed_names: Vec<String>,
    username_headers: Vec<String>,
    uid_headers: Vec<String>,
    group_headers: Vec<String>,
    extra_header_prefixes: Vec<String>,
}

impl FrontProxy {
    /// Watches the ConfigMap in the background, and returns once it is usable.
    pub async fn watch(client: &Client, ca_file: Option<PathBuf>) -> Self {
        let mut config_maps = client.watch::<ConfigMap>(AUTHENTICATION_CONFIG_MAP);
        let (sender, mut config) = watch::channel(None);
        tokio::spawn(async move {
            loop {
                let config_map = match config_maps.next().await {
                    WatchEvent::Listed(mut all) => all.pop(),
                    WatchEvent::Changed(config_map) => Some(config_map),
                    WatchEvent::Deleted(_) => None,
                };
                let config_map = config_map.ok_or(ConfigMapError::Missing);
                match config_map.and_then(|it| RequestHeaderConfig::parse(&it.data)) {
                    Ok(config) => {
                        sender.send_replace(Some(config));
                    }
                    Err(error) => tracing::warn!(
                        "waiting for a usable ConfigMap \
                         kube-system/extension-apiserver-authentication: {error}"
                    ),
                }
            }
        });
        let _ = config.wait_for(Option::is_some).await;
        Self {
            config,
            required_cas: ca_file.map(|file| Reloading::new(vec![file], ClientCas::parse)),
        }
    }

    /// Returns the user that the headers name, if the caller is the front proxy.
    pub fn authenticate(
        &self,
        chain: &[CertificateDer],
        headers: &HeaderMap,
    ) -> Result<UserInfo, AuthenticationError> {
        if let Some(required) = &self.required_cas {
            let (leaf, intermediates) = chain
                .split_first()
                .ok_or(AuthenticationError::NoCertificate)?;
            let cas = required
                .current()
                .ok_or(AuthenticationError::CaFileUnusable)?;
            cas.authenticate(leaf, intermediates)?;
        }
        match &*self.config.borrow() {
            Some(config) => config.authenticate(chain, headers),
            None => Err(AuthenticationError::NotConfigured),
        }
    }
}

impl RequestHeaderConfig {
    fn parse(data: &BTreeMap<String, String>) -> Result<Self, ConfigMapError> {
        let list = |key: &'static str| {
            let Some(json) = data.get(key).filter(|json| !json.is_empty()) else {
                return Ok(Vec::new());
            };
            serde_json::from_str::<Option<Vec<String>>>(json)
                .map(Option::unwrap_or_default)
                .map_err(|cause| ConfigMapError::InvalidList { key, cause })
        };
        let pem = data.get("requestheader-client-ca-file");
        Ok(Self {
            client_cas: ClientCas::parse(pem.ok_or(ConfigMapError::NoClientCa)?.as_bytes())?,
            allowed_names: list("requestheader-allowed-names")?,
            username_headers: list("requestheader-username-headers")?,
            uid_headers: list("requestheader-uid-headers")?,
            group_headers: list("requestheader-group-headers")?,
            extra_header_prefixes: list("requestheader-extra-headers-prefix")?,
        })
    }

    fn authenticate(
        &self,
        chain: &[CertificateDer],
        headers: &HeaderMap,
    ) -> Result<UserInfo, AuthenticationError> {
        let (leaf, intermediates) = chain
            .split_first()
            .ok_or(AuthenticationError::NoCertificate)?;
        let proxy_name = self.client_cas.authenticate(leaf, intermediates)?.username;
        if !self.allowed_names.is_empty() && !self.allowed_names.contains(&proxy_name) {
            return Err(AuthenticationError::NameNotAllowed(proxy_name));
        }
        let username = header_values(headers, &self.username_headers).next();
        let user = UserInfo {
            username: username.ok_or(AuthenticationError::NoUser)?,
            uid: header_values(headers, &self.uid_headers)
                .next()
                .unwrap_or_default(),
            groups: header_values(headers, &self.group_headers).collect(),
            extra: self.extra(headers),
        };
        Ok(user.authenticated())
    }

    fn extra(&self, headers: &HeaderMap) -> BTreeMap<String, Vec<String>> {
        let mut extra = BTreeMap::<_, Vec<_>>::new();
        for prefix in &self.extra_header_prefixes {
            let prefix = prefix.to_ascii_lowercase();
            for (name, value) in headers {
                if let Some(key) = name.as_str().strip_prefix(&prefix) {
                    let key = percent_decode_str(key).decode_utf8_lossy().into_owned();
                    extra.entry(key).or_default().push(header_text(value));
                }
            }
        }
        extra
    }
}

/// The values of all these headers, in order and without the empty ones.
fn header_values<'a>(
    headers: &'a HeaderMap,
    names: &'a [String],
) -> impl Iterator<Item = String> + 'a {
    let values = names.iter().flat_map(|name| headers.get_all(name));
    values.map(header_text).filter(|value| !value.is_empty())
}

fn header_text(value: &HeaderValue) -> String {
    String::from_utf8_lossy(value.as_bytes()).into_owned()
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use plimsoll_pki::{Authority, CertificateSpec, CertificateUsage};
    use rustls::pki_types::pem::PemObject;

    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);

    fn client_chain(authority: &Authority, user: &str) -> [CertificateDer<'static>; 1] {
        let spec = CertificateSpec {
            user,
            group: None,
            hosts: &[],
            usage: CertificateUsage::Client,
        };
        let issued = authority.issue(spec, HOUR).unwrap();
        [CertificateDer::from_pem_slice(issued.certificate.as_bytes()).unwrap()]
    }

    #[test]
    fn only_an_allowed_name_from_the_proxys_authority_speaks_for_a_user() {
        let ours = Authority::generate("proxy", HOUR).unwrap();
        let other = Authority::generate("proxy", HOUR).unwrap();
        let data = [
            ("client-ca-file", ours.certificate()),
            ("allowed-names", r#"["front"]"#),
            ("username-headers", r#"["X-User"]"#),
            ("group-headers", r#"["X-Group"]"#),
            ("extra-headers-prefix", r#"["X-Extra-"]"#),
        ];
        let data = data.map(|(key, value)| (format!("requestheader-{key}"), value.into()));
        let config = RequestHeaderConfig::parse(&data.into()).unwrap();
        let mut headers = HeaderMap::new();
        for (name, value) in [
            ("x-user", "u"),
            ("x-group", "a"),
            ("x-group", "b"),
            ("x-extra-k%2fl", "v"),
        ] {
            headers.append(name, HeaderValue::from_static(value));
        }

        let proxy = client_chain(&ours, "front");
        let user = config.authenticate(&proxy, &headers).unwrap();
        assert_eq!(user.username, "u");
        assert_eq!(user.groups, ["a", "b", "system:authenticated"]);
        assert_eq!(user.extra["k/l"], ["v"]);

        let wrong_name = config.authenticate(&client_chain(&ours, "back"), &headers);
        assert!(matches!(
            wrong_name,
            Err(AuthenticationError::NameNotAllowed(_))
        ));
        assert!(
            config
                .authenticate(&client_chain(&other, "front"), &headers)
                .is_err()
        );
        assert!(config.authenticate(&proxy, &HeaderMap::new()).is_err());
        assert!(config.authenticate(&[], &headers).is_err());
    }
}
