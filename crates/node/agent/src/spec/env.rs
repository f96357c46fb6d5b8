//! A container's environment.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1::{Container, EnvFromSource, EnvVarSource, Pod};
use plimsoll_model::items;

use super::{
    downward::{self, Addresses},
    expansion::{Budget, expand},
};
use crate::{
    context::Scope,
    manifest::Manifest,
    sources::{Key, Kind, Service},
};

pub type Env = BTreeMap<String, String>;

/// An object that variables come from, and the key if only one does.
struct Origin<'a> {
    kind: Kind,
    name: &'a str,
    key: Option<&'a str>,
    optional: Option<bool>,
}

impl<'a> Origin<'a> {
    fn of_all(from: &'a EnvFromSource) -> Option<Self> {
        let origin = |kind, name, optional| Self {
            kind,
            name,
            key: None,
            optional,
        };
        let map = from
            .config_map_ref
            .as_ref()
            .map(|map| origin(Kind::ConfigMap, &map.name, map.optional));
        map.or(from
            .secret_ref
            .as_ref()
            .map(|secret| origin(Kind::Secret, &secret.name, secret.optional)))
    }

    fn of_one(from: &'a EnvVarSource) -> Option<Self> {
        let origin = |kind, name, key, optional| Self {
            kind,
            name,
            key: Some(key),
            optional,
        };
        let map = from
            .config_map_key_ref
            .as_ref()
            .map(|at| origin(Kind::ConfigMap, &at.name, &at.key, at.optional));
        map.or(from
            .secret_key_ref
            .as_ref()
            .map(|at| origin(Kind::Secret, &at.name, &at.key, at.optional)))
    }

    /// Calls `each` with the object's keys and values, or with the one that is asked for.
    async fn read(
        &self,
        scope: &Scope,
        mut each: impl FnMut(&str, &[u8]) -> Result<(), String>,
    ) -> Result<(), String> {
        let (optional, namespace) = (self.optional == Some(true), scope.pod.namespace());
        let data = scope
            .context
            .objects
            .hold(Key::new(self.kind, namespace, self.name))
            .get(optional)
            .await?;
        let data = data.unwrap_or_default();
        // A ConfigMap's `binaryData` is only for volumes.
        let is_exported = |key: &str| !data.binary_keys.contains(key);
        let Some(key) = self.key else {
            return data
                .iter()
                .filter(|(key, _)| is_exported(key))
                .try_for_each(|(key, value)| each(key, &value.0));
        };
        match data.get(key).filter(|_| is_exported(key)) {
            Some(value) => each(key, &value.0),
            None if optional => Ok(()),
            None => Err(format!(
                "couldn't find key {key} in {:?} {namespace}/{}",
                self.kind, self.name
            )),
        }
    }
}

/// An environment as it is being built.
#[derive(Default)]
struct Builder {
    env: Env,
    budget: Budget,
    /// The variables whose latest value is not text. That is an error unless a later value takes
    /// its place.
    binary: BTreeSet<String>,
}

impl Builder {
    fn set(&mut self, name: &str, value: &[u8]) -> Result<(), String> {
        self.budget.spend(&[name.as_bytes(), b"=", value])?;
        match str::from_utf8(value)
            .ok()
            .filter(|text| !text.contains('\0'))
        {
            Some(text) => {
                self.binary.remove(name);
                self.env.insert(name.into(), text.into());
            }
            None => drop(self.binary.insert(name.into())),
        }
        Ok(())
    }

    /// Runtimes pass variables on as JSON, which would replace the bytes that aren't UTF-8 with
    /// others.
    fn finish(self) -> Result<Env, String> {
        match self.binary.first() {
            None => Ok(self.env),
            Some(name) => Err(format!(
                "the value for the variable {name} has a zero byte or is not UTF-8, so it can't \
                 reach the container unchanged: mount it as a file instead"
            )),
        }
    }
}

/// What a container's start reads from the API. The pod holds these, so that a restart works with
/// the API away.
pub fn referenced_objects(pod: &Pod) -> Vec<Key> {
    let mut keys = Vec::new();
    for member in pod.members() {
        let whole = items(&member.container.env_from)
            .iter()
            .filter_map(Origin::of_all);
        let single = items(&member.container.env)
            .iter()
            .filter_map(|var| Origin::of_one(var.value_from.as_ref()?));
        keys.extend(
            whole
                .chain(single)
                .map(|origin| Key::new(origin.kind, pod.namespace(), origin.name)),
        );
    }
    let secrets = items(&pod.spec().image_pull_secrets)
        .iter()
        .map(|secret| (Kind::Secret, &secret.name));
    let others = secrets.chain(
        pod.spec()
            .runtime_class_name
            .iter()
            .map(|name| (Kind::RuntimeClass, name)),
    );
    keys.extend(
        others
            .filter(|(_, name)| !name.is_empty())
            .map(|(kind, name)| Key::new(kind, pod.namespace(), name)),
    );
    keys
}

pub async fn build(
    scope: &Scope,
    container: &Container,
    addresses: &Addresses,
) -> Result<Env, String> {
    let (pod, mut all) = (&scope.pod, Builder::default());
    let links = pod.spec().enable_service_links != Some(false);
    for service in scope
        .context
        .services
        .visible(pod.namespace(), links, !pod.is_static())
        .await?
    {
        add_service(&mut all.env, &service);
    }
    for from in items(&container.env_from) {
        let Some(origin) = Origin::of_all(from) else {
            continue;
        };
        let prefix = from.prefix.as_deref().unwrap_or_default();
        origin
            .read(scope, |key, value| {
                all.set(&format!("{prefix}{key}"), value)
            })
            .await?;
        // An object may have a hundred thousand keys, and be named many times.
        tokio::task::yield_now().await;
    }
    for var in items(&container.env) {
        if let Some(origin) = var.value_from.as_ref().and_then(Origin::of_one) {
            origin
                .read(scope, |_, value| all.set(&var.name, value))
                .await?;
            continue;
        }
        let value = match &var.value_from {
            Some(EnvVarSource {
                field_ref: Some(field),
                ..
            }) => downward::field(pod, addresses, &field.field_path)?,
            Some(EnvVarSource {
                resource_field_ref: Some(wanted),
                ..
            }) => downward::resource(
                pod,
                &container.name,
                wanted,
                &scope.context.facts.borrow().allocatable,
            )?,
            _ => expand(var.value.as_deref().unwrap_or_default(), &all.env)?,
        };
        all.set(&var.name, value.as_bytes())?;
        tokio::task::coop::consume_budget().await;
    }
    all.finish()
}

fn add_service(env: &mut Env, service: &Service) {
    let shout = |name: &str| name.to_uppercase().replace('-', "_");
    let (name, ip) = (shout(&service.metadata.name), &service.spec.cluster_ip);
    let host = if ip.contains(':') {
        format!("[{ip}]")
    } else {
        ip.clone()
    };
    let mut set = |suffix: String, value: &dyn ToString| {
        env.insert(format!("{name}_{suffix}"), value.to_string())
    };
    set("SERVICE_HOST".into(), ip);
    for (index, port) in service.spec.ports.iter().enumerate() {
        let (number, protocol) = (port.port, port.protocol.to_lowercase());
        let (url, link) = (
            format!("{protocol}://{host}:{number}"),
            format!("PORT_{number}_{}", port.protocol),
        );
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_that_is_not_text_is_refused_unless_a_later_one_replaces_it() {
        let build = |values: &[&[u8]]| {
            let mut all = Builder::default();
            values
                .iter()
                .for_each(|value| all.set("KEY", value).unwrap());
            all.finish()
        };
        for binary in [&b"a\xff"[..], b"a\0b"] {
            assert!(
                build(&[b"text", binary])
                    .unwrap_err()
                    .contains("variable KEY")
            );
            assert_eq!(build(&[binary, "é\n".as_bytes()]).unwrap()["KEY"], "é\n");
        }
    }
}
