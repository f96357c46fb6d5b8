//! A container's environment, and `$(VAR)`.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{Container, EnvFromSource, EnvVarSource, Pod};
use plimsoll_model::items;

use super::downward::{self, Addresses};
use crate::{
    context::Scope,
    manifest::Manifest,
    sources::{Key, Kind, Service},
};

pub type Env = BTreeMap<String, String>;

/// More than the kernel lets a program start with. Variables that double each other would otherwise fill our memory.
const MAX_BYTES: usize = 8 << 20;

/// An object that variables come from, and the key if only one does.
struct Origin<'a> {
    kind: Kind,
    name: &'a str,
    key: Option<&'a str>,
    optional: Option<bool>,
}

impl<'a> Origin<'a> {
    fn of_all(from: &'a EnvFromSource) -> Option<Self> {
        let origin = |kind, name, optional| Self { kind, name, key: None, optional };
        let map = from.config_map_ref.as_ref().map(|map| origin(Kind::ConfigMap, &map.name, map.optional));
        map.or(from.secret_ref.as_ref().map(|secret| origin(Kind::Secret, &secret.name, secret.optional)))
    }

    fn of_one(from: &'a EnvVarSource) -> Option<Self> {
        let origin = |kind, name, key, optional| Self { kind, name, key: Some(key), optional };
        let map = from.config_map_key_ref.as_ref().map(|at| origin(Kind::ConfigMap, &at.name, &at.key, at.optional));
        map.or(from.secret_key_ref.as_ref().map(|at| origin(Kind::Secret, &at.name, &at.key, at.optional)))
    }

    /// The object's keys and values, or the one that is asked for.
    async fn read(&self, scope: &Scope) -> Result<Vec<(String, String)>, String> {
        let (optional, namespace) = (self.optional == Some(true), scope.pod.namespace());
        let data = scope.context.objects.hold(Key::new(self.kind, namespace, self.name)).get(optional).await?;
        let pairs = data.iter().flat_map(|data| data.iter()).filter(|(key, _)| self.key.is_none_or(|one| one == *key));
        let pairs = Vec::from_iter(pairs.map(|(key, value)| (key.clone(), String::from_utf8_lossy(&value.0).into())));
        match self.key {
            Some(key) if pairs.is_empty() && !optional => {
                Err(format!("couldn't find key {key} in {:?} {namespace}/{}", self.kind, self.name))
            }
            _ => Ok(pairs),
        }
    }
}

/// What a container's start reads from the API. The pod holds these, so that a restart works with the API away.
pub fn referenced_objects(pod: &Pod) -> Vec<Key> {
    let mut keys = Vec::new();
    for member in pod.members() {
        let whole = items(&member.container.env_from).iter().filter_map(Origin::of_all);
        let single = items(&member.container.env).iter().filter_map(|var| Origin::of_one(var.value_from.as_ref()?));
        keys.extend(whole.chain(single).map(|origin| Key::new(origin.kind, pod.namespace(), origin.name)));
    }
    let secrets = items(&pod.spec().image_pull_secrets).iter().map(|secret| (Kind::Secret, &secret.name));
    let others = secrets.chain(pod.spec().runtime_class_name.iter().map(|name| (Kind::RuntimeClass, name)));
    keys.extend(others.filter(|(_, name)| !name.is_empty()).map(|(kind, name)| Key::new(kind, pod.namespace(), name)));
    keys
}

pub async fn build(scope: &Scope, container: &Container, addresses: &Addresses) -> Result<Env, String> {
    let (pod, mut env) = (&scope.pod, Env::new());
    let links = pod.spec().enable_service_links != Some(false);
    for service in scope.context.services.visible(pod.namespace(), links, !pod.is_static()).await? {
        add_service(&mut env, &service);
    }
    let mut budget = Budget::default();
    for from in items(&container.env_from) {
        let Some(origin) = Origin::of_all(from) else { continue };
        let prefix = from.prefix.as_deref().unwrap_or_default();
        for (key, value) in origin.read(scope).await? {
            budget.spend(prefix.len() + key.len() + value.len())?;
            env.insert(format!("{prefix}{key}"), value);
        }
    }
    for var in items(&container.env) {
        let value = match &var.value_from {
            None => Some(expand(var.value.as_deref().unwrap_or_default(), &env)?),
            Some(EnvVarSource { field_ref: Some(field), .. }) => {
                Some(downward::field(pod, addresses, &field.field_path)?)
            }
            Some(EnvVarSource { resource_field_ref: Some(wanted), .. }) => {
                Some(downward::resource(pod, &container.name, wanted, &scope.context.facts.borrow().allocatable)?)
            }
            Some(from) => match Origin::of_one(from) {
                Some(origin) => origin.read(scope).await?.pop().map(|(_, value)| value),
                None => Some(String::new()),
            },
        };
        budget.spend(value.as_ref().map_or(0, String::len))?;
        env.extend(value.map(|value| (var.name.clone(), value)));
    }
    Ok(env)
}

#[derive(Default)]
struct Budget(usize);

impl Budget {
    fn spend(&mut self, bytes: usize) -> Result<(), String> {
        self.0 += bytes;
        if self.0 > MAX_BYTES { Err(too_large()) } else { Ok(()) }
    }
}

fn too_large() -> String {
    format!("the environment, the command or its arguments expand to more than {} MiB", MAX_BYTES >> 20)
}

/// Expands a command's words, within one limit for all of them.
pub fn expand_all(words: &[String], env: &Env) -> Result<Vec<String>, String> {
    let mut budget = Budget::default();
    words.iter().map(|word| expand(word, env).and_then(|word| budget.spend(word.len()).map(|()| word))).collect()
}

fn add_service(env: &mut Env, service: &Service) {
    let shout = |name: &str| name.to_uppercase().replace('-', "_");
    let (name, ip) = (shout(&service.metadata.name), &service.spec.cluster_ip);
    let host = if ip.contains(':') { format!("[{ip}]") } else { ip.clone() };
    let mut set = |suffix: String, value: &dyn ToString| env.insert(format!("{name}_{suffix}"), value.to_string());
    set("SERVICE_HOST".into(), ip);
    for (index, port) in service.spec.ports.iter().enumerate() {
        let (number, protocol) = (port.port, port.protocol.to_lowercase());
        let (url, link) = (format!("{protocol}://{host}:{number}"), format!("PORT_{number}_{}", port.protocol));
        if index == 0 {
            set("SERVICE_PORT".into(), &number);
            set("PORT".into(), &url);
        }
        if let Some(name) = &port.name {
            set(format!("SERVICE_PORT_{}", shout(name)), &number);
        }
        set(format!("{link}_PROTO"), &protocol);
        set(format!("{link}_PORT"), &number);
        set(format!("{link}_ADDR"), ip);
        set(link, &url);
    }
}

/// Replaces `$(NAME)` where NAME is known, and `$$` with `$`. All else stays as written.
pub fn expand(text: &str, env: &Env) -> Result<String, String> {
    let (mut expanded, mut rest) = (String::new(), text);
    while let Some((before, after)) = rest.split_once('$') {
        expanded.push_str(before);
        rest = match after.strip_prefix('(').and_then(|inner| inner.split_once(')')) {
            Some((name, rest)) => {
                expanded.push_str(env.get(name).unwrap_or(&format!("$({name})")));
                rest
            }
            None => {
                expanded.push('$');
                after.strip_prefix('$').unwrap_or(after)
            }
        };
        if expanded.len() > MAX_BYTES {
            return Err(too_large());
        }
    }
    Ok(expanded + rest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn expands_known_names_once() {
        let env = Env::from([("A".into(), "1".into()), ("B".into(), "$(A)".into())]);
        for (text, expanded) in [
            ("$(A)-$(A)", "1-1"),
            ("$(B)", "$(A)"),
            ("$$(A) $$$(A)", "$(A) $1"),
            ("$(NONE) $A $() $", "$(NONE) $A $() $"),
            ("$(A $$", "$(A $"),
        ] {
            assert_eq!(expand(text, &env).unwrap(), expanded);
        }
    }

    #[test]
    fn refuses_to_grow_without_end() {
        let env = Env::from([("A".into(), "x".repeat(1 << 20))]);
        assert!(expand(&"$(A)".repeat(100_000), &env).unwrap_err().contains("8 MiB"));
        assert!(expand_all(&vec!["$(A)".into(); 100_000], &env).unwrap_err().contains("8 MiB"));
    }
}
