//! A container, as the runtime is asked for it.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{Container, Pod};
use plimsoll_cri::v1::{
    ContainerConfig, ContainerMetadata, Image, ImageSpec, KeyValue, LinuxContainerConfig,
};
use plimsoll_model::items;

use super::{downward::Addresses, env, expansion, mounts, resources, sandbox, security};
use crate::{context::Scope, files, manifest::Manifest, runtime::labels, volumes::persistent};

/// The annotations of all the node's containers must fit in one message of the runtime. Only a
/// hook, a list of ports or a path that can't be mounted is ever longer, and kubelet reads the
/// first two only for a pod that it no longer has.
const LONGEST_ANNOTATION: usize = 4096;

/// One run of a container.
pub struct Run {
    pub container: Container,
    pub attempt: u32,
    pub crashes: u32,
    pub image: Image,
    pub addresses: Addresses,
    /// The ID of the container whose processes an ephemeral container is to see.
    pub target: Option<String>,
    /// Those of its devices. Its own count over them.
    pub variables: env::Env,
}

/// Also makes the files that the container mounts, and its log folder.
pub async fn config(scope: &Scope, run: Run) -> Result<ContainerConfig, String> {
    let (pod, context, container) = (&scope.pod, &scope.context, &run.container);
    let mut env = run.variables.clone();
    env.extend(env::build(scope, container, &run.addresses).await?);
    let expand = |words| expansion::expand_all(items(words), &env);
    let linux = {
        let facts = context.facts.borrow();
        let host = security::Host {
            seccomp_root: &context.paths.root.join("seccomp"),
            seccomp_default: context.settings.seccomp_default,
            also_masked: &facts.masked_paths,
        };
        LinuxContainerConfig {
            security_context: Some(security::for_container(
                pod,
                container,
                &run.image,
                run.target.as_deref(),
                &host,
            )?),
            resources: Some(resources::for_container(
                pod,
                container,
                &facts.host(&context.settings),
            )),
        }
    };
    let mut labels = sandbox::identity(pod);
    labels.insert(labels::CONTAINER_NAME.into(), container.name.clone());
    let user_specified_image = container.image.clone().unwrap_or_default();
    let mut config = ContainerConfig {
        metadata: Some(ContainerMetadata {
            name: container.name.clone(),
            attempt: run.attempt,
        }),
        image: Some(ImageSpec {
            image: run.image.id.clone(),
            user_specified_image,
            ..ImageSpec::default()
        }),
        command: expand(&container.command)?,
        args: expand(&container.args)?,
        working_dir: container.working_dir.clone().unwrap_or_default(),
        envs: env
            .iter()
            .map(|(key, value)| KeyValue {
                key: key.clone(),
                value: value.clone(),
            })
            .collect(),
        labels,
        annotations: annotations(pod, &run),
        log_path: format!("{}/{}.log", container.name, run.attempt),
        stdin: container.stdin == Some(true),
        stdin_once: container.stdin_once == Some(true),
        tty: container.tty == Some(true),
        linux: Some(linux),
        ..ContainerConfig::default()
    };

    let handler = sandbox::handler(scope).await.unwrap_or_default();
    let recursive_read_only = context.health.borrow().has_recursive_read_only(&handler);
    let scope = scope.clone();
    let prepared = files::blocking(move || {
        let Run {
            container,
            attempt,
            addresses,
            ..
        } = &run;
        files::make_dirs(
            &scope.context.paths.logs(&scope.pod).join(&container.name),
            0o755,
        )?;
        let inputs = mounts::Inputs {
            container,
            attempt: *attempt,
            env: &env,
            pod_ips: &addresses.pod,
            recursive_read_only,
        };
        Ok((
            mounts::prepare(&scope, &inputs)?,
            persistent::groups(&scope.context.paths.pod(&scope.pod.uid()), &scope.pod),
        ))
    });
    let (mounts, groups) = prepared.await.map_err(|error| error.to_string())?;
    if let Some(security) = config
        .linux
        .as_mut()
        .and_then(|linux| linux.security_context.as_mut())
    {
        security.supplemental_groups.extend(groups);
    }
    Ok(ContainerConfig { mounts, ..config })
}

fn annotations(pod: &Pod, run: &Run) -> BTreeMap<String, String> {
    let container = &run.container;
    let image = container.image.as_deref().unwrap_or_default();
    let pre_stop = container
        .lifecycle
        .as_ref()
        .and_then(|hooks| hooks.pre_stop.as_ref());
    let annotations = [
        (
            labels::HASH,
            Some(labels::kubelet_hash(&container.name, image)),
        ),
        (labels::RESTART_COUNT, Some(run.attempt.to_string())),
        (
            labels::MESSAGE_PATH,
            container.termination_message_path.clone(),
        ),
        (
            labels::MESSAGE_POLICY,
            container.termination_message_policy.clone(),
        ),
        (labels::GRACE, Some(pod.grace().as_secs().to_string())),
        (
            labels::PRE_STOP,
            pre_stop.and_then(|hook| serde_json::to_string(hook).ok()),
        ),
        (
            labels::PORTS,
            container
                .ports
                .as_ref()
                .and_then(|ports| serde_json::to_string(ports).ok()),
        ),
        (labels::IMAGE, Some(image.into())),
        (labels::CRASHES, Some(run.crashes.to_string())),
    ];
    let fits = |value: &String| value.len() <= LONGEST_ANNOTATION;
    annotations
        .into_iter()
        .filter_map(|(key, value)| Some((key.into(), value.filter(fits)?)))
        .collect()
}
