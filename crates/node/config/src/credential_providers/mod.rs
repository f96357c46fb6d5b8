//! Reads the `CredentialProviderConfig` files that `--image-credential-provider-config` names.
//! `entry.rs` checks each provider in them.

mod entry;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use plimsoll_config::Location;
use plimsoll_config::document::read_document;
use serde::Deserialize;

use self::entry::{Entry, EntryChecker};
use crate::layers::Layers;
use crate::{Error, syntax};

const CONFIG_FLAG: &str = "image-credential-provider-config";
const BIN_DIR_FLAG: &str = "image-credential-provider-bin-dir";
const KIND: &str = "CredentialProviderConfig";
const VERSIONS: [&str; 3] = [
    "kubelet.config.k8s.io/v1",
    "kubelet.config.k8s.io/v1beta1",
    "kubelet.config.k8s.io/v1alpha1",
];

/// A program that gives the node credentials for some registries.
#[derive(Clone, Debug, PartialEq)]
pub struct CredentialProvider {
    pub name: String,
    /// The file of that name in `--image-credential-provider-bin-dir`.
    pub program: PathBuf,
    pub match_images: Vec<String>,
    pub default_cache_duration: Duration,
    /// The version of the request and the response.
    pub api_version: String,
    pub args: Vec<String>,
    /// Names and values, which are added to the agent's own.
    pub env: Vec<(String, String)>,
    /// If it is set, the program gets a token of the pod's service account.
    pub token_attributes: Option<TokenAttributes>,
}

#[derive(Clone, Debug, Deserialize, PartialEq)]
#[serde(rename_all = "camelCase")]
pub struct TokenAttributes {
    pub service_account_token_audience: String,
    pub cache_type: TokenCacheType,
    pub require_service_account: bool,
    pub required_service_account_annotation_keys: Option<Vec<String>>,
    pub optional_service_account_annotation_keys: Option<Vec<String>>,
}

/// Who may share the credentials that a provider gave in exchange for a token.
#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq)]
pub enum TokenCacheType {
    /// Only the pod that the token is bound to.
    Token,
    /// All the pods of the service account.
    ServiceAccount,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ConfigFile {
    api_version: String,
    kind: String,
    providers: Option<Vec<Entry>>,
}

/// Returns the providers in the order of their files and entries. It blocks.
pub(crate) fn read(
    from: &Layers,
    warnings: &mut Vec<String>,
) -> Result<Vec<CredentialProvider>, Error> {
    let needs = |flag, other| from.location(flag).error(format!("needs --{other}"));
    let (config, bin_dir) = match (from.path(CONFIG_FLAG)?, from.path(BIN_DIR_FLAG)?) {
        (Some(config), Some(bin_dir)) => (config, bin_dir),
        (Some(_), None) => return Err(needs(CONFIG_FLAG, BIN_DIR_FLAG)),
        (None, Some(_)) => return Err(needs(BIN_DIR_FLAG, CONFIG_FLAG)),
        (None, None) => return Ok(Vec::new()),
    };
    let mut providers = Vec::new();
    for file in config_files(&config, warnings)? {
        read_file(&file, &bin_dir, &mut providers, warnings)?;
    }
    if providers.is_empty() {
        return Err(Location::file(config, None).error("names no provider"));
    }
    Ok(providers)
}

/// Returns `path` itself or, for a folder, its configuration files in the order of their names.
fn config_files(path: &Path, warnings: &mut Vec<String>) -> Result<Vec<PathBuf>, Error> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let entries: io::Result<Vec<_>> = fs::read_dir(path).and_then(Iterator::collect);
    let entries = entries.map_err(|error| Location::file(path, None).error(error))?;
    let mut files: Vec<_> = entries.iter().map(fs::DirEntry::path).collect();
    files.sort();
    files.retain(|file| !file.is_dir());
    files.retain(|file| {
        let extension = file.extension().unwrap_or_default();
        let is_config = ["json", "yaml", "yml"].iter().any(|it| extension == *it);
        if !is_config {
            warnings.push(format!(
                "{}: skipped, since its name doesn't end in .json, .yaml or .yml",
                file.display()
            ));
        }
        is_config
    });
    Ok(files)
}

fn read_file(
    path: &Path,
    bin_dir: &Path,
    providers: &mut Vec<CredentialProvider>,
    warnings: &mut Vec<String>,
) -> Result<(), Error> {
    let document = read_document::<ConfigFile>(path)?;
    let (file, source) = (document.value, &document.source);
    syntax::one_of(&file.kind, &[KIND]).map_err(|cause| source.location("kind").error(cause))?;
    syntax::one_of(&file.api_version, &VERSIONS)
        .map_err(|cause| source.location("apiVersion").error(cause))?;
    // kubelet refuses these too. A misspelt `tokenAttributes` would give the provider's credentials
    // to every pod.
    if let Some(field) = document.unknown_fields.into_iter().next() {
        return Err(field.error("there is no such field"));
    }
    for (index, entry) in file.providers.into_iter().flatten().enumerate() {
        let checker = EntryChecker { source, index };
        providers.push(checker.check(entry, bin_dir, providers, warnings)?);
    }
    Ok(())
}
