//! Parses Docker's files of registry credentials, as leniently as kubelet does. No error quotes a
//! password.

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

use super::credential::{Credential, Owner};

/// kubelet accepts base64 with or without padding, and whatever the last character's spare bits
/// are.
const LENIENT_BASE64: GeneralPurpose = GeneralPurpose::new(
    &alphabet::STANDARD,
    GeneralPurposeConfig::new()
        .with_decode_padding_mode(DecodePaddingMode::Indifferent)
        .with_decode_allow_trailing_bits(true),
);

#[derive(Clone, Copy, Debug)]
pub enum DockerConfigFormat {
    /// `config.json`, which has its entries under `auths`.
    ConfigJson,
    /// The older `.dockercfg`, which holds nothing but entries.
    Dockercfg,
}

/// A file that can't be parsed. It has only the position, since the parser's message may quote a
/// password.
#[derive(Debug, thiserror::Error)]
#[error("not a Docker configuration, at line {line} and column {column}")]
pub struct InvalidDockerConfig {
    line: usize,
    column: usize,
}

/// An entry that can't be used. The file's other entries still can.
#[derive(Debug, thiserror::Error)]
#[error("the auth field of {address:.100} {problem}")]
pub struct InvalidEntry {
    address: String,
    problem: EntryProblem,
}

#[derive(Debug, thiserror::Error)]
enum EntryProblem {
    #[error("is not base64")]
    NotBase64,
    #[error("is not USER:PASSWORD in base64")]
    NoColon,
    #[error("has a token beside it that is not UTF-8")]
    TokenNotUtf8,
}

/// The entries of one file.
#[derive(Default)]
pub struct DockerConfig {
    /// The usable entries, each with its registry's address as the file gives it.
    pub credentials: Vec<(String, Credential)>,
    pub invalid: Vec<InvalidEntry>,
}

impl DockerConfig {
    pub fn parse(
        json: &[u8],
        format: DockerConfigFormat,
        owner: &Owner,
    ) -> Result<Self, InvalidDockerConfig> {
        let entries = match format {
            DockerConfigFormat::ConfigJson => {
                serde_json::from_slice::<ConfigJson>(json).map(|config| config.auths)
            }
            DockerConfigFormat::Dockercfg => serde_json::from_slice(json),
        };
        let entries = entries.map_err(|error| InvalidDockerConfig {
            line: error.line(),
            column: error.column(),
        })?;
        // Emails are read apart, since one that isn't text must not spoil its entry.
        let as_text: serde_json::Value =
            serde_json::from_str(&String::from_utf8_lossy(json)).unwrap_or_default();
        let email_of = |address: &str| {
            let entries = as_text.get("auths").unwrap_or(&as_text);
            entries.get(address)?.get("email")?.as_str()
        };
        let mut config = Self::default();
        for (address, entry) in entries.into_iter().flatten() {
            match entry.unwrap_or_default().into_auth() {
                Ok(auth) => {
                    let email = email_of(&address).unwrap_or_default().into();
                    let owner = owner.clone();
                    config
                        .credentials
                        .push((address, Credential { auth, email, owner }));
                }
                Err(problem) => config.invalid.push(InvalidEntry { address, problem }),
            }
        }
        Ok(config)
    }
}

#[derive(Deserialize)]
struct ConfigJson {
    #[serde(alias = "Auths")]
    auths: Option<BTreeMap<String, Option<Entry>>>,
}

/// One registry's entry. The fields are bytes, since a password needn't be UTF-8.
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
    fn into_auth(mut self) -> Result<AuthConfig, EntryProblem> {
        if !self.auth.is_empty() {
            self.decode_auth()?;
        }
        let token = |bytes| String::from_utf8(bytes).map_err(|_| EntryProblem::TokenNotUtf8);
        let mut config = AuthConfig {
            identity_token: token(self.identity_token)?,
            registry_token: token(self.registry_token)?,
            ..AuthConfig::default()
        };
        if let Ok(username) = str::from_utf8(&self.username)
            && let Ok(password) = str::from_utf8(&self.password)
        {
            config.username = username.into();
            config.password = password.into();
        } else {
            // The runtime's two fields hold only UTF-8, but it also takes the pair in base64.
            config.auth = BASE64_STANDARD.encode([self.username, self.password].join(&b':'));
        }
        Ok(config)
    }

    /// Replaces the username and the password with those in `auth`.
    fn decode_auth(&mut self) -> Result<(), EntryProblem> {
        // The `base64` command breaks long lines.
        self.auth.retain(|byte| !byte.is_ascii_whitespace());
        let pair = LENIENT_BASE64
            .decode(&self.auth)
            .map_err(|_| EntryProblem::NotBase64)?;
        let mut parts = pair.splitn(2, |byte| *byte == b':');
        self.username = parts.next().unwrap_or_default().into();
        self.password = parts.next().ok_or(EntryProblem::NoColon)?.into();
        Ok(())
    }
}

/// This is written by hand because Go matches field names in any case, and files that say
/// `Username` or `userName` rely on that.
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
