//! Registry passwords, from a pod's pull secrets and from the node's own Docker configuration.

use std::{collections::BTreeMap, path::PathBuf};

use base64::{Engine, prelude::BASE64_STANDARD_NO_PAD};
use plimsoll_cri::v1::AuthConfig;
use plimsoll_model::items;
use serde::Deserialize;

use super::Reference;
use crate::{
    context::Scope,
    files,
    manifest::Manifest,
    sources::{Key, Kind},
};

#[derive(Default, Deserialize)]
#[serde(default)]
struct Entry {
    username: String,
    password: String,
    auth: String,
    identitytoken: String,
    registrytoken: String,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Config {
    Current { auths: BTreeMap<String, Entry> },
    Legacy(BTreeMap<String, Entry>),
}

/// The credentials to try for `image`: the pod's before the node's, and the most specific first.
pub async fn find(scope: &Scope, image: &Reference) -> Vec<AuthConfig> {
    let (mut found, mut unusable) = (Vec::new(), Vec::new());
    for secret in items(&scope.pod.spec().image_pull_secrets).iter().filter(|secret| !secret.name.is_empty()) {
        let mut held = scope.context.objects.hold(Key::new(Kind::Secret, scope.pod.namespace(), &secret.name));
        let data = held.get(false).await.ok().flatten().unwrap_or_default();
        match data.get(".dockerconfigjson").or(data.get(".dockercfg")).and_then(|text| matching(&text.0, image)) {
            Some(credentials) => found.extend(credentials),
            None => unusable.push(secret.name.as_str()),
        }
    }
    if !unusable.is_empty() {
        let names = unusable.join(", ");
        let message = format!("Unable to retrieve some image pull secrets ({names}); the pull may not succeed.");
        scope.warn("FailedToRetrieveImagePullSecret", message);
    }
    let home = std::env::home_dir().unwrap_or_default();
    let places: [PathBuf; 3] = [scope.context.paths.root.clone(), home.join(".docker"), "/.docker".into()];
    let own =
        files::blocking(move || Ok(places.iter().find_map(|place| std::fs::read(place.join("config.json")).ok())));
    found.extend(own.await.ok().flatten().and_then(|text| matching(&text, image)).unwrap_or_default());
    found
}

/// `None` if `config` is malformed.
fn matching(config: &[u8], image: &Reference) -> Option<Vec<AuthConfig>> {
    let (Config::Current { auths } | Config::Legacy(auths)) = serde_json::from_slice(config).ok()?;
    let entries = auths.into_iter().rev().filter(|(pattern, _)| covers(pattern, image));
    Some(entries.map(|(_, entry)| entry.into()).collect())
}

impl From<Entry> for AuthConfig {
    fn from(entry: Entry) -> Self {
        let pair = BASE64_STANDARD_NO_PAD.decode(entry.auth.trim().trim_end_matches('=')).unwrap_or_default();
        let pair = String::from_utf8_lossy(&pair);
        let (username, password) = pair.split_once(':').unwrap_or((&entry.username, &entry.password));
        Self {
            username: username.into(),
            password: password.into(),
            identity_token: entry.identitytoken,
            registry_token: entry.registrytoken,
        }
    }
}

/// A pattern is a host whose labels may hold `*`, the exact port, and a prefix of the repository.
fn covers(pattern: &str, image: &Reference) -> bool {
    let pattern = pattern.split_once("://").map_or(pattern, |(_, rest)| rest);
    let (host, path) = pattern.split_once('/').unwrap_or((pattern, ""));
    let path = path.strip_prefix("v1/").or(path.strip_prefix("v2/")).unwrap_or(path);
    let host = if host == "index.docker.io" { "docker.io" } else { host };
    let (host, port) = host.rsplit_once(':').unwrap_or((host, ""));
    let (wanted_host, wanted_port) = image.registry.rsplit_once(':').unwrap_or((&image.registry, ""));
    let label_matches = |(pattern, label): (&str, &str)| match pattern.split_once('*') {
        Some((start, end)) => label.strip_prefix(start).is_some_and(|rest| rest.ends_with(end)),
        None => pattern == label,
    };
    port == wanted_port
        && host.split('.').count() == wanted_host.split('.').count()
        && host.split('.').zip(wanted_host.split('.')).all(label_matches)
        && image.repository.starts_with(path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_goes_only_to_its_own_registry() {
        let check = |pattern, image| covers(pattern, &Reference::parse(image).unwrap());
        assert!(check("https://index.docker.io/v1/", "nginx"));
        assert!(check("*.example.org", "eu.example.org/app"));
        assert!(check("localhost:5000/team", "localhost:5000/team/app"));
        assert!(!check("*.example.org", "a.b.example.org/app"));
        assert!(!check("example.org", "example.org.invalid/app"));
        assert!(!check("localhost", "localhost:5000/app"));
        assert!(!check("localhost:5000/team", "localhost:5000/other"));
    }

    #[test]
    fn reads_both_formats_most_specific_first() {
        let image = Reference::parse("r.example/team/app").unwrap();
        let entries = r#"{"r.example": {"auth": "YWxsOnA6dw=="}, "r.example/team": {"username": "team"}}"#;
        for config in [entries.to_owned(), format!(r#"{{"auths": {entries}}}"#)] {
            let found = matching(config.as_bytes(), &image).unwrap();
            let found: Vec<_> = found.iter().map(|auth| (&*auth.username, &*auth.password)).collect();
            assert_eq!(found, [("team", ""), ("all", "p:w")]);
        }
    }
}
