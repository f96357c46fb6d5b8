//! Builds a container's environment from its `env`, its `envFrom` and the cluster's Services.

use std::{collections::BTreeSet, path::PathBuf};

use k8s_openapi::api::core::v1::{Container, EnvFromSource, EnvVar, EnvVarSource, Pod};
use plimsoll_model::{Resources, items};
use plimsoll_node_objects::{
    ObjectError, ObjectKey, ObjectKind, ObjectManager, ServiceLister, ServicesNotListed,
};
use plimsoll_node_pod::{
    PodExt,
    downward::{self, Addresses, DownwardError},
};

use super::{
    env_file::{EnvFileError, EnvFiles},
    expansion::{Env, ExpansionError, SizeLimit, expand},
    service_env,
};

#[derive(Debug, thiserror::Error)]
pub enum EnvError {
    #[error(transparent)]
    Services(#[from] ServicesNotListed),
    #[error(transparent)]
    Object(#[from] ObjectError),
    #[error("couldn't find key {key} in {kind:?} {object}")]
    MissingKey {
        key: String,
        kind: ObjectKind,
        /// `namespace/name`.
        object: String,
    },
    #[error(transparent)]
    File(#[from] EnvFileError),
    #[error(transparent)]
    Downward(#[from] DownwardError),
    #[error(transparent)]
    Expansion(#[from] ExpansionError),
    /// Runtimes pass variables on as JSON, which would replace any bytes that aren't UTF-8.
    #[error(
        "the value for the variable {0} has a zero byte or is not UTF-8, so it can't reach the \
         container unchanged: mount it as a file instead"
    )]
    NotText(String),
}

/// Where the values of variables come from, besides the pod's spec.
pub struct EnvSources<'a> {
    pub objects: &'a ObjectManager,
    pub services: &'a ServiceLister,
    pub addresses: &'a Addresses,
    pub allocatable: &'a Resources,
    /// Holds the pod's volumes.
    pub pod_dir: PathBuf,
}

/// Builds a container's environment. `env` overrides `envFrom`, which overrides the variables for
/// Services.
pub async fn build(
    pod: &Pod,
    container: &Container,
    sources: &EnvSources<'_>,
) -> Result<Env, EnvError> {
    let mut builder = EnvBuilder::default();
    // A static pod must start without the API server, which it may itself be.
    if !pod.is_static() {
        sources.services.wait_until_listed().await?;
    }
    let service_links = pod.spec().enable_service_links != Some(false);
    for service in sources.services.for_pod(pod.namespace(), service_links) {
        service_env::add(&mut builder.env, &service);
    }
    for from in items(&container.env_from) {
        let Some(reference) = ObjectRef::of_env_from(from) else {
            continue;
        };
        let prefix = from.prefix.as_deref().unwrap_or_default();
        let set = |key: &str, value: &[u8]| builder.set(&format!("{prefix}{key}"), value);
        reference.read(pod, sources.objects, set).await?;
        // An object may have a hundred thousand keys and be named many times, so other tasks get to
        // run in between.
        tokio::task::yield_now().await;
    }
    let mut files = EnvFiles::new(pod, sources.pod_dir.clone());
    for var in items(&container.env) {
        if let Some(reference) = ObjectRef::of_env_var(var) {
            let set = |_: &str, value: &[u8]| builder.set(&var.name, value);
            reference.read(pod, sources.objects, set).await?;
            continue;
        }
        let value = match &var.value_from {
            Some(EnvVarSource {
                field_ref: Some(selector),
                ..
            }) => downward::field(pod, sources.addresses, &selector.field_path)?,
            Some(EnvVarSource {
                resource_field_ref: Some(selector),
                ..
            }) => downward::resource(pod, &container.name, selector, sources.allocatable)?,
            Some(EnvVarSource {
                file_key_ref: Some(selector),
                ..
            }) => match files.get(selector).await? {
                Some(value) => value,
                None => continue,
            },
            _ => expand(var.value.as_deref().unwrap_or_default(), &builder.env)?,
        };
        builder.set(&var.name, value.as_bytes())?;
        tokio::task::coop::consume_budget().await;
    }
    builder.finish()
}

/// Lists the objects that starting the pod's containers reads: those behind variables, the pull
/// secrets and the RuntimeClass. The pod's worker keeps watching them, so that a container can
/// restart while the API server is away.
pub fn referenced_objects(pod: &Pod) -> Vec<ObjectKey> {
    let key = |kind, name: &str| ObjectKey::new(kind, pod.namespace(), name);
    let mut keys = Vec::new();
    for container in pod.all_containers() {
        let container = &container.container;
        let whole = items(&container.env_from)
            .iter()
            .filter_map(ObjectRef::of_env_from);
        let single = items(&container.env)
            .iter()
            .filter_map(ObjectRef::of_env_var);
        keys.extend(
            whole
                .chain(single)
                .map(|object| key(object.kind, object.name)),
        );
    }
    for secret in items(&pod.spec().image_pull_secrets) {
        if !secret.name.is_empty() {
            keys.push(key(ObjectKind::Secret, &secret.name));
        }
    }
    if let Some(class) = &pod.spec().runtime_class_name
        && !class.is_empty()
    {
        keys.push(key(ObjectKind::RuntimeClass, class));
    }
    keys
}

/// A reference to the ConfigMap or Secret that variables come from.
struct ObjectRef<'a> {
    kind: ObjectKind,
    name: &'a str,
    /// `None` means all of the object's keys.
    key: Option<&'a str>,
    optional: bool,
}

impl<'a> ObjectRef<'a> {
    fn new(kind: ObjectKind, name: &'a str, key: Option<&'a str>, optional: Option<bool>) -> Self {
        Self {
            kind,
            name,
            key,
            optional: optional == Some(true),
        }
    }

    fn of_env_from(from: &'a EnvFromSource) -> Option<Self> {
        if let Some(map) = &from.config_map_ref {
            return Some(Self::new(
                ObjectKind::ConfigMap,
                &map.name,
                None,
                map.optional,
            ));
        }
        let secret = from.secret_ref.as_ref()?;
        Some(Self::new(
            ObjectKind::Secret,
            &secret.name,
            None,
            secret.optional,
        ))
    }

    fn of_env_var(var: &'a EnvVar) -> Option<Self> {
        let from = var.value_from.as_ref()?;
        if let Some(map) = &from.config_map_key_ref {
            let key = Some(map.key.as_str());
            return Some(Self::new(
                ObjectKind::ConfigMap,
                &map.name,
                key,
                map.optional,
            ));
        }
        let secret = from.secret_key_ref.as_ref()?;
        let key = Some(secret.key.as_str());
        Some(Self::new(
            ObjectKind::Secret,
            &secret.name,
            key,
            secret.optional,
        ))
    }

    /// Calls `set` with each key and value that the reference selects.
    async fn read(
        &self,
        pod: &Pod,
        objects: &ObjectManager,
        mut set: impl FnMut(&str, &[u8]) -> Result<(), EnvError>,
    ) -> Result<(), EnvError> {
        let object = ObjectKey::new(self.kind, pod.namespace(), self.name);
        let data = objects.watch(object).get(self.optional).await?;
        let data = data.unwrap_or_default();
        // A ConfigMap's `binaryData` is only for volumes.
        let is_exported = |key: &str| !data.binary_keys.contains(key);
        let Some(key) = self.key else {
            for (key, value) in data.iter().filter(|(key, _)| is_exported(key)) {
                set(key, &value.0)?;
            }
            return Ok(());
        };
        match data.get(key).filter(|_| is_exported(key)) {
            Some(value) => set(key, &value.0),
            None if self.optional => Ok(()),
            None => Err(EnvError::MissingKey {
                key: key.into(),
                kind: self.kind,
                object: format!("{}/{}", pod.namespace(), self.name),
            }),
        }
    }
}

/// Collects variables, of which a later one overrides an earlier one of the same name.
#[derive(Default)]
struct EnvBuilder {
    env: Env,
    limit: SizeLimit,
    /// The variables whose latest value isn't text. That is an error only if nothing overrides it.
    not_text: BTreeSet<String>,
}

impl EnvBuilder {
    fn set(&mut self, name: &str, value: &[u8]) -> Result<(), EnvError> {
        self.limit.add(&[name.as_bytes(), b"=", value])?;
        match str::from_utf8(value) {
            Ok(text) if !text.contains('\0') => {
                self.not_text.remove(name);
                self.env.insert(name.into(), text.into());
            }
            _ => {
                self.not_text.insert(name.into());
            }
        }
        Ok(())
    }

    fn finish(mut self) -> Result<Env, EnvError> {
        match self.not_text.pop_first() {
            Some(name) => Err(EnvError::NotText(name)),
            None => Ok(self.env),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_that_is_not_text_is_refused_unless_a_later_one_replaces_it() {
        let build = |values: &[&[u8]]| {
            let mut builder = EnvBuilder::default();
            for value in values {
                builder.set("KEY", value).unwrap();
            }
            builder.finish()
        };
        for binary in [&b"a\xff"[..], b"a\0b"] {
            assert!(
                build(&[b"text", binary])
                    .unwrap_err()
                    .to_string()
                    .contains("variable KEY")
            );
            assert_eq!(build(&[binary, "é\n".as_bytes()]).unwrap()["KEY"], "é\n");
        }
    }
}
