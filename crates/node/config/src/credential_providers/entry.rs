//! Checks one entry of a `CredentialProviderConfig`'s `providers`.

use std::collections::HashSet;
use std::fmt::Display;
use std::path::Path;

use plimsoll_config::document::ParsedFile;
use plimsoll_config::{Location, duration};
use rustix::fs::{Access, access};
use serde::Deserialize;

use super::{CredentialProvider, TokenAttributes};
use crate::{Error, syntax};

const PROTOCOL_V1: &str = "credentialprovider.kubelet.k8s.io/v1";
const PROTOCOLS: [&str; 3] = [
    PROTOCOL_V1,
    "credentialprovider.kubelet.k8s.io/v1beta1",
    "credentialprovider.kubelet.k8s.io/v1alpha1",
];

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Entry {
    name: String,
    match_images: Option<Vec<String>>,
    default_cache_duration: String,
    api_version: String,
    args: Option<Vec<String>>,
    env: Option<Vec<Variable>>,
    token_attributes: Option<TokenAttributes>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Variable {
    name: String,
    value: String,
}

/// Knows where an entry is in its file, for messages.
pub struct EntryChecker<'a> {
    pub source: &'a ParsedFile,
    pub index: usize,
}

impl EntryChecker<'_> {
    pub fn check(
        &self,
        entry: Entry,
        bin_dir: &Path,
        earlier: &[CredentialProvider],
        warnings: &mut Vec<String>,
    ) -> Result<CredentialProvider, Error> {
        let name = entry.name;
        self.refuse_if(
            matches!(&*name, "" | "." | "..") || name.contains(['/', ' ']),
            "name",
            "must be the name of a program, with no '/' or space",
        )?;
        self.refuse_if(
            earlier.iter().any(|provider| provider.name == name),
            "name",
            format!("there is already a provider {name:?}"),
        )?;
        syntax::one_of(&entry.api_version, &PROTOCOLS)
            .map_err(|cause| self.location("apiVersion").error(cause))?;
        let match_images = entry.match_images.unwrap_or_default();
        self.check_patterns(&match_images, warnings)?;
        let default_cache_duration = duration::parse_non_negative(&entry.default_cache_duration)
            .map_err(|cause| self.location("defaultCacheDuration").error(cause))?;
        if let Some(attributes) = &entry.token_attributes {
            self.check_token_attributes(attributes, &entry.api_version)?;
        }
        let program = bin_dir.join(&name);
        // It may be installed later, and pods of other registries don't need it.
        if !program.is_file() || access(&program, Access::EXEC_OK).is_err() {
            warnings.push(format!(
                "{}: {} is not a program, so this provider gives no credentials until it is",
                self.location("name"),
                program.display()
            ));
        }
        let env = entry.env.into_iter().flatten();
        Ok(CredentialProvider {
            name,
            program,
            match_images,
            default_cache_duration,
            api_version: entry.api_version,
            args: entry.args.unwrap_or_default(),
            env: env.map(|it| (it.name, it.value)).collect(),
            token_attributes: entry.token_attributes,
        })
    }

    fn check_patterns(&self, patterns: &[String], warnings: &mut Vec<String>) -> Result<(), Error> {
        self.refuse_if(patterns.is_empty(), "matchImages", "must not be empty")?;
        for (index, pattern) in patterns.iter().enumerate() {
            let location = || self.location(&format!("matchImages[{index}]"));
            let (registry, path) = pattern.split_once('/').unwrap_or((pattern, ""));
            let after_host = registry.rsplit(']').next().unwrap_or_default();
            let port = after_host.rsplit_once(':').map_or("", |(_, port)| port);
            if registry.contains(' ') || !port.bytes().all(|byte| byte.is_ascii_digit()) {
                let form = "HOST[:PORT][/PATH], in which only the host may have a *";
                return Err(location().error(format!("{pattern:?} is not {form}")));
            }
            // kubelet starts with these, so a node that moves here does too.
            if registry.is_empty() || pattern.contains("://") || path.contains(['*', ':', '@']) {
                warnings.push(format!(
                    "{}: {pattern:?} matches no image: leave out any scheme or tag, and any * \
                     after the host",
                    location()
                ));
            }
        }
        Ok(())
    }

    fn check_token_attributes(
        &self,
        attributes: &TokenAttributes,
        protocol: &str,
    ) -> Result<(), Error> {
        const REQUIRED: &str = "tokenAttributes.requiredServiceAccountAnnotationKeys";
        const OPTIONAL: &str = "tokenAttributes.optionalServiceAccountAnnotationKeys";
        self.refuse_if(
            protocol != PROTOCOL_V1,
            "tokenAttributes",
            format!("needs the provider's apiVersion to be {PROTOCOL_V1}"),
        )?;
        self.refuse_if(
            attributes.service_account_token_audience.is_empty(),
            "tokenAttributes.serviceAccountTokenAudience",
            "must not be empty",
        )?;
        let required = plimsoll_model::items(&attributes.required_service_account_annotation_keys);
        let optional = plimsoll_model::items(&attributes.optional_service_account_annotation_keys);
        self.refuse_if(
            !required.is_empty() && !attributes.require_service_account,
            REQUIRED,
            "needs requireServiceAccount: true",
        )?;
        let mut seen = HashSet::new();
        for (list, keys) in [(REQUIRED, required), (OPTIONAL, optional)] {
            for (index, key) in keys.iter().enumerate() {
                let field = format!("{list}[{index}]");
                syntax::annotation_key(key).map_err(|cause| self.location(&field).error(cause))?;
                self.refuse_if(!seen.insert(key), &field, format!("{key} is listed twice"))?;
            }
        }
        Ok(())
    }

    fn refuse_if(&self, condition: bool, field: &str, message: impl Display) -> Result<(), Error> {
        if condition {
            return Err(self.location(field).error(message));
        }
        Ok(())
    }

    fn location(&self, field: &str) -> Location {
        let index = self.index;
        self.source.location(&format!("providers[{index}].{field}"))
    }
}
