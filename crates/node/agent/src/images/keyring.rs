//! Docker's files of registry passwords, and which of their entries are tried for an image.

use std::{collections::BTreeMap, ffi::CString, fmt};

use base64::{
    Engine, alphabet,
    engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig},
    prelude::BASE64_STANDARD,
};
use plimsoll_cri::v1::AuthConfig;
use serde::{
    Deserialize, Deserializer,
    de::{IgnoredAny, MapAccess, Visitor},
};

use super::Reference;

/// What `docker login` calls Docker Hub.
const HUB: &str = "index.docker.io";
/// As kubelet reads base64: with or without padding, and whatever the last character's spare bits
/// are.
const LENIENT_BASE64: GeneralPurpose = GeneralPurpose::new(
    &alphabet::STANDARD,
    GeneralPurposeConfig::new()
        .with_decode_padding_mode(DecodePaddingMode::Indifferent)
        .with_decode_allow_trailing_bits(true),
);

#[derive(Clone, Copy, Debug)]
pub enum Format {
    /// `config.json`, with its entries under `auths`.
    ConfigJson,
    /// `.dockercfg`, which holds nothing but entries.
    Dockercfg,
}

/// Credentials by pattern: a host, and perhaps a port and the start of a repository's name.
#[derive(Default)]
pub struct Keyring(BTreeMap<String, Vec<AuthConfig>>);

impl Keyring {
    /// Adds a file's entries. Returns what is wrong with those that were left out, or an error if
    /// the whole file was. Neither quotes a password.
    pub fn add(&mut self, text: &[u8], format: Format) -> Result<Vec<String>, String> {
        let entries = match format {
            Format::ConfigJson => {
                serde_json::from_slice::<ConfigJson>(text).map(|config| config.auths)
            }
            Format::Dockercfg => serde_json::from_slice(text),
        };
        let entries = entries.map_err(|error| {
            format!(
                "not a Docker configuration, at line {} and column {}",
                error.line(),
                error.column()
            )
        })?;
        let mut faults = Vec::new();
        for (address, entry) in entries.into_iter().flatten() {
            match entry.unwrap_or_default().into_auth() {
                Ok(auth) => self.0.entry(pattern(&address)).or_default().push(auth),
                Err(fault) => faults.push(format!("the auth field of {address:.100} {fault}")),
            }
        }
        Ok(faults)
    }

    /// The credentials to try, the most specific first.
    pub fn lookup(&self, image: &Reference) -> Vec<AuthConfig> {
        let matching = self
            .0
            .iter()
            .rev()
            .filter(|(pattern, _)| covers(pattern, image));
        let found: Vec<_> = matching.flat_map(|(_, all)| all).cloned().collect();
        if found.is_empty() && image.is_on_docker_hub() {
            return self.0.get(HUB).cloned().unwrap_or_default();
        }
        found
    }
}

/// An entry's address without what says nothing about the images: the scheme, a user, and the
/// version of the API.
fn pattern(address: &str) -> String {
    let address = address
        .strip_prefix("https://")
        .or(address.strip_prefix("http://"))
        .unwrap_or(address);
    let address = address.split(['?', '#']).next().unwrap_or_default();
    let (authority, path) = address.split_once('/').unwrap_or((address, ""));
    let host = authority.rsplit('@').next().unwrap_or_default();
    match path
        .strip_prefix("v1/")
        .or(path.strip_prefix("v2/"))
        .unwrap_or(path)
    {
        "" => host.to_owned(),
        path => format!("{host}/{path}"),
    }
}

/// The ports must be equal, and the pattern's path must start the repository's name. A `*` stays
/// within one label.
fn covers(pattern: &str, image: &Reference) -> bool {
    let (authority, path) = pattern.split_once('/').unwrap_or((pattern, ""));
    let (host, port) = authority.rsplit_once(':').unwrap_or((authority, ""));
    let (wanted_host, wanted_port) = image
        .registry
        .rsplit_once(':')
        .unwrap_or((&image.registry, ""));
    port == wanted_port
        && host.split('.').count() == wanted_host.split('.').count()
        && host
            .split('.')
            .zip(wanted_host.split('.'))
            .all(|(glob, label)| label_matches(glob, label))
        && image.repository.starts_with(path)
}

fn label_matches(glob: &str, label: &str) -> bool {
    let Some((start, rest)) = glob.split_once('*') else {
        return glob == label;
    };
    let (middle, end) = rest.rsplit_once('*').unwrap_or(("", rest));
    let Some(between) = label
        .strip_prefix(start)
        .and_then(|rest| rest.strip_suffix(end))
    else {
        return false;
    };
    middle
        .split('*')
        .try_fold(between, |left, piece| Some(left.split_once(piece)?.1))
        .is_some()
}

#[derive(Deserialize)]
struct ConfigJson {
    #[serde(alias = "Auths")]
    auths: Option<BTreeMap<String, Option<Entry>>>,
}

/// The fields are bytes, since a password needn't be UTF-8.
#[derive(Default)]
struct Entry {
    username: Vec<u8>,
    password: Vec<u8>,
    /// `USER:PASSWORD` in base64. It overrides the two above.
    auth: Vec<u8>,
    identity_token: Vec<u8>,
    registry_token: Vec<u8>,
}

impl Entry {
    fn into_auth(mut self) -> Result<AuthConfig, &'static str> {
        if !self.auth.is_empty() {
            // The `base64` command breaks long lines.
            self.auth.retain(|byte| !byte.is_ascii_whitespace());
            let pair = LENIENT_BASE64
                .decode(&self.auth)
                .map_err(|_| "is not base64")?;
            let mut parts = pair.splitn(2, |byte| *byte == b':');
            let (username, password) = parts
                .next()
                .zip(parts.next())
                .ok_or("is not USER:PASSWORD in base64")?;
            (self.username, self.password) = (username.into(), password.into());
        }
        let token =
            |bytes| String::from_utf8(bytes).map_err(|_| "has a token beside it that is not UTF-8");
        let (identity_token, registry_token) =
            (token(self.identity_token)?, token(self.registry_token)?);
        let mut config = AuthConfig {
            identity_token,
            registry_token,
            ..AuthConfig::default()
        };
        match (
            str::from_utf8(&self.username),
            str::from_utf8(&self.password),
        ) {
            (Ok(username), Ok(password)) => {
                (config.username, config.password) = (username.into(), password.into())
            }
            // The runtime's fields hold only UTF-8, but it takes the pair in base64 too.
            _ => config.auth = BASE64_STANDARD.encode([self.username, self.password].join(&b':')),
        }
        Ok(config)
    }
}

/// By hand, because Go reads field names in any case, and files with `Username` or `userName` rely
/// on that.
impl<'de> Deserialize<'de> for Entry {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for Entry {
    type Value = Self;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("a registry's entry")
    }

    fn visit_map<M: MapAccess<'de>>(mut self, mut map: M) -> Result<Self, M::Error> {
        while let Some(name) = map.next_key::<String>()? {
            let field = match name.to_ascii_lowercase().as_str() {
                "username" => &mut self.username,
                "password" => &mut self.password,
                "auth" => &mut self.auth,
                "identitytoken" => &mut self.identity_token,
                "registrytoken" => &mut self.registry_token,
                _ => {
                    map.next_value::<IgnoredAny>()?;
                    continue;
                }
            };
            // A `CString` takes a JSON string's bytes as they are.
            *field = map
                .next_value::<Option<CString>>()?
                .unwrap_or_default()
                .into_bytes();
        }
        Ok(self)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// The users tried for `image`, from files that each list addresses. An entry's user is its
    /// address.
    fn tried(files: &[&[&str]], image: &str) -> Vec<String> {
        let mut keyring = Keyring::default();
        for addresses in files {
            let entries = serde_json::Value::from_iter(
                addresses.iter().map(|at| (*at, json!({"username": at}))),
            );
            keyring
                .add(entries.to_string().as_bytes(), Format::Dockercfg)
                .unwrap();
        }
        keyring
            .lookup(&Reference::parse(image).unwrap())
            .into_iter()
            .map(|auth| auth.username)
            .collect()
    }

    fn only(entry: &[u8]) -> Result<AuthConfig, String> {
        let mut keyring = Keyring::default();
        let faults = keyring.add(
            &[br#"{"auths": {"r.example": "#, entry, b"}}"].concat(),
            Format::ConfigJson,
        )?;
        keyring
            .lookup(&Reference::parse("r.example/app").unwrap())
            .pop()
            .ok_or(faults.concat())
    }

    #[test]
    fn a_password_goes_only_to_its_own_registry() {
        for (address, image, expected) in [
            ("*.example.org", "eu.example.org/app", true),
            ("*.example.org", "a.b.example.org/app", false),
            (
                "*-docker-*.example.org",
                "eu-docker-1.example.org/app",
                true,
            ),
            ("a*a.example.org", "a.example.org/app", false),
            ("example.org", "example.org.invalid/app", false),
            ("https://me@example.org/v2/", "example.org/app", true),
            ("localhost", "localhost:5000/app", false),
            ("localhost:5000/team", "localhost:5000/team/app", true),
            ("localhost:5000/team", "localhost:5000/other", false),
            ("index.docker.io", "example.org/app", false),
            ("docker.io", "Intranet/app", false),
        ] {
            assert_eq!(
                !tried(&[&[address]], image).is_empty(),
                expected,
                "{address} for {image}"
            );
        }
    }

    #[test]
    fn docker_hub_is_found_under_each_of_its_names() {
        for address in [
            "https://index.docker.io/v1/",
            "index.docker.io",
            "docker.io",
            "docker.io/library",
        ] {
            for image in [
                "nginx",
                "docker.io/nginx",
                "index.docker.io/nginx",
                "index.docker.io/library/nginx:1",
            ] {
                assert_eq!(tried(&[&[address]], image), [address], "{image}");
            }
        }
    }

    #[test]
    fn the_most_specific_entry_of_any_file_comes_first() {
        let files: [&[&str]; 2] = [
            &["r.example", "*.example"],
            &["http://r.example", "r.example/team"],
        ];
        let expected = [
            "r.example/team",
            "r.example",
            "http://r.example",
            "*.example",
        ];
        assert_eq!(tried(&files, "r.example/team/app"), expected);
    }

    #[test]
    fn entries_are_read_as_go_reads_them() {
        for entry in [
            r#"{"auth": "YWxsOnA6dw==", "username": "other"}"#,
            r#"{"auth": "YWxsOn\nA6dw"}"#,
            r#"{"auth": "YWxsOnA6dx==\r\n"}"#,
            r#"{"userName": "all", "Password": "p:w", "auth": null, "email": 5}"#,
        ] {
            let auth = only(entry.as_bytes()).unwrap();
            assert_eq!(
                (&*auth.username, &*auth.password),
                ("all", "p:w"),
                "{entry}"
            );
        }
    }

    #[test]
    fn a_password_that_is_not_utf8_arrives_unaltered() {
        let pair = BASE64_STANDARD.encode(b"me:caf\xe9");
        let expected = Ok(AuthConfig {
            auth: pair.clone(),
            ..AuthConfig::default()
        });
        assert_eq!(
            only(format!(r#"{{"auth": "{pair}"}}"#).as_bytes()),
            expected
        );
        assert_eq!(
            only(b"{\"username\": \"me\", \"password\": \"caf\xe9\"}"),
            expected
        );
    }

    #[test]
    fn a_bad_entry_is_named_and_never_quoted() {
        let fault = |entry: &str| only(entry.as_bytes()).unwrap_err();
        assert_eq!(
            fault(r#"{"auth": "me:secret"}"#),
            "the auth field of r.example is not base64"
        );
        assert_eq!(
            fault(r#"{"auth": "c2VjcmV0"}"#),
            "the auth field of r.example is not USER:PASSWORD in base64"
        );
        assert!(fault(r#""secret""#).starts_with("not a Docker configuration, at line 1"));
    }
}
