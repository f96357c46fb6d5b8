//! Translates security contexts for the runtime. A container's own settings override its pod's.

mod profiles;

use std::{path::Path, sync::LazyLock};

use k8s_openapi::api::core::v1::{
    Container, Pod, PodSecurityContext, PodSpec, SELinuxOptions, SecurityContext,
};
use plimsoll_cri::v1::{
    Capability, Image, Int64Value, LinuxContainerSecurityContext, LinuxSandboxSecurityContext,
    NamespaceMode, NamespaceOption, ProfileType, SeLinuxOption, SupplementalGroupsPolicy,
    UserNamespace,
};
use plimsoll_model::items;
use plimsoll_node_pod::PodExt;

pub use self::profiles::apparmor;
use self::profiles::{SecurityProfileError, profile};

/// Hidden from a container, unless its `procMount` is `Unmasked`. The list is kubelet's.
const MASKED_PATHS: [&str; 12] = [
    "/proc/asound",
    "/proc/acpi",
    "/proc/interrupts",
    "/proc/kcore",
    "/proc/keys",
    "/proc/latency_stats",
    "/proc/timer_list",
    "/proc/timer_stats",
    "/proc/sched_debug",
    "/proc/scsi",
    "/sys/firmware",
    "/sys/devices/virtual/powercap",
];
/// Read-only in a container, unless its `procMount` is `Unmasked`.
const READ_ONLY_PATHS: [&str; 5] = [
    "/proc/bus",
    "/proc/fs",
    "/proc/irq",
    "/proc/sys",
    "/proc/sysrq-trigger",
];

/// Why a container may not start with its security context.
#[derive(Debug, thiserror::Error)]
pub enum SecurityError {
    #[error("{cause} (pod: {pod:?}, container: {container})")]
    RunAsNonRoot {
        cause: NonRootViolation,
        pod: String,
        container: String,
    },
    #[error(transparent)]
    Profile(#[from] SecurityProfileError),
}

/// Why a container with `runAsNonRoot` can't be shown to run as another user than root.
#[derive(Debug, thiserror::Error)]
pub enum NonRootViolation {
    #[error("container's runAsUser breaks non-root policy")]
    RunAsUserIsRoot,
    #[error("container has runAsNonRoot and image will run as root")]
    ImageUserIsRoot,
    #[error("container has runAsNonRoot and image has an invalid user id ({0})")]
    InvalidImageUser(i64),
    #[error(
        "container has runAsNonRoot and image has non-numeric user ({0}), cannot verify user is \
         non-root"
    )]
    NonNumericImageUser(String),
}

/// What a container's security context takes from the node.
pub struct SecurityHost<'a> {
    /// The directory of the `Localhost` seccomp profiles.
    pub seccomp_root: &'a Path,
    /// The setting `seccompDefault`.
    pub seccomp_default: bool,
    /// The paths to mask besides the usual ones.
    pub also_masked: &'a [String],
}

/// `of_volumes` are the supplemental groups that the pod's PersistentVolumes add.
pub fn for_sandbox(
    pod: &Pod,
    of_volumes: &[i64],
    seccomp_default: bool,
) -> LinuxSandboxSecurityContext {
    let of_pod = pod_context(pod.spec());
    let namespaces = namespaces(pod.spec());
    // Compiling a seccomp filter takes runc a tenth of a pod's start. So the pause process gets
    // none where that would protect nothing: no container can see it, and neither the pod nor the
    // node asks for seccomp.
    let needs_seccomp = namespaces.pid() != NamespaceMode::Container
        || seccomp_default
        || of_pod.seccomp_profile.is_some()
        || any_container(pod, |own| own.seccomp_profile.is_some());
    let seccomp = if needs_seccomp {
        ProfileType::RuntimeDefault
    } else {
        ProfileType::Unconfined
    };
    LinuxSandboxSecurityContext {
        namespace_options: Some(namespaces),
        selinux_options: of_pod.se_linux_options.as_ref().map(selinux),
        run_as_user: number(of_pod.run_as_user),
        // Runtimes refuse a group without a user.
        run_as_group: number(of_pod.run_as_group.filter(|_| of_pod.run_as_user.is_some())),
        supplemental_groups: [
            of_pod.fs_group.as_slice(),
            of_volumes,
            items(&of_pod.supplemental_groups),
        ]
        .concat(),
        supplemental_groups_policy: groups_policy(of_pod),
        privileged: any_container(pod, |own| own.privileged == Some(true)),
        seccomp: Some(profile(seccomp, "")),
    }
}

/// `target` is the ID of the container whose processes an ephemeral container is to see.
pub fn for_container(
    pod: &Pod,
    container: &Container,
    image: &Image,
    target: Option<&str>,
    host: &SecurityHost,
) -> Result<LinuxContainerSecurityContext, SecurityError> {
    let of_pod = pod_context(pod.spec());
    let own = container.security_context.clone().unwrap_or_default();
    let run_as_user = own.run_as_user.or(of_pod.run_as_user);
    if own.run_as_non_root.or(of_pod.run_as_non_root) == Some(true) {
        verify_non_root(run_as_user, image).map_err(|cause| SecurityError::RunAsNonRoot {
            cause,
            pod: pod.long_name(),
            container: container.name.clone(),
        })?;
    }
    let uid = run_as_user.or(image_uid(image));
    let username = if uid.is_none() { &*image.username } else { "" };

    let mut namespaces = namespaces(pod.spec());
    // Containers that share a namespace of processes see the target anyway.
    if let Some(target) = target.filter(|_| namespaces.pid() == NamespaceMode::Container) {
        namespaces.pid = NamespaceMode::Target.into();
        namespaces.target_id = target.into();
    }
    let mut masked_paths = Vec::new();
    let mut readonly_paths = Vec::new();
    if own.proc_mount.as_deref() != Some("Unmasked") {
        masked_paths.extend(MASKED_PATHS.map(String::from));
        masked_paths.extend_from_slice(host.also_masked);
        readonly_paths.extend(READ_ONLY_PATHS.map(String::from));
    }
    let apparmor = apparmor(pod, container).transpose()?;
    let seccomp = own
        .seccomp_profile
        .as_ref()
        .or(of_pod.seccomp_profile.as_ref());
    let seccomp = profiles::seccomp(seccomp, host.seccomp_root, host.seccomp_default)?;
    let selinux_options = own
        .se_linux_options
        .as_ref()
        .or(of_pod.se_linux_options.as_ref());
    Ok(LinuxContainerSecurityContext {
        capabilities: own.capabilities.as_ref().map(|capabilities| Capability {
            add_capabilities: items(&capabilities.add).into(),
            drop_capabilities: items(&capabilities.drop).into(),
        }),
        privileged: own.privileged == Some(true),
        namespace_options: Some(namespaces),
        selinux_options: selinux_options.map(selinux),
        run_as_user: number(uid),
        run_as_username: username.into(),
        run_as_group: number(own.run_as_group.or(of_pod.run_as_group)),
        readonly_rootfs: own.read_only_root_filesystem == Some(true),
        supplemental_groups: groups(of_pod),
        supplemental_groups_policy: groups_policy(of_pod),
        no_new_privs: own.allow_privilege_escalation == Some(false),
        masked_paths,
        readonly_paths,
        seccomp: Some(seccomp),
        apparmor_profile: apparmor
            .as_ref()
            .map(profiles::legacy_name)
            .unwrap_or_default(),
        apparmor,
    })
}

fn verify_non_root(run_as_user: Option<i64>, image: &Image) -> Result<(), NonRootViolation> {
    match (run_as_user, image_uid(image)) {
        (Some(0), _) => Err(NonRootViolation::RunAsUserIsRoot),
        (Some(_), _) => Ok(()),
        (None, Some(0)) => Err(NonRootViolation::ImageUserIsRoot),
        (None, Some(uid)) if (1..=i32::MAX.into()).contains(&uid) => Ok(()),
        // Runtimes cut a user ID down to 32 bits, which may leave root's.
        (None, Some(uid)) => Err(NonRootViolation::InvalidImageUser(uid)),
        (None, None) => Err(NonRootViolation::NonNumericImageUser(
            image.username.clone(),
        )),
    }
}

/// Returns `None` if the image gives its user by name. An image that gives none runs as root.
fn image_uid(image: &Image) -> Option<i64> {
    let uid = image.uid.map(|uid| uid.value);
    uid.or(image.username.is_empty().then_some(0))
}

fn pod_context(spec: &PodSpec) -> &PodSecurityContext {
    static EMPTY: LazyLock<PodSecurityContext> = LazyLock::new(PodSecurityContext::default);
    spec.security_context.as_ref().unwrap_or(&EMPTY)
}

fn any_container(pod: &Pod, holds: impl Fn(&SecurityContext) -> bool) -> bool {
    pod.all_containers().any(|container| {
        let own = container.container.security_context.as_ref();
        own.is_some_and(&holds)
    })
}

fn namespaces(spec: &PodSpec) -> NamespaceOption {
    let mode = |uses_host: Option<bool>, otherwise: NamespaceMode| match uses_host {
        Some(true) => NamespaceMode::Node.into(),
        _ => otherwise.into(),
    };
    let pid = if spec.share_process_namespace == Some(true) {
        NamespaceMode::Pod
    } else {
        NamespaceMode::Container
    };
    NamespaceOption {
        network: mode(spec.host_network, NamespaceMode::Pod),
        ipc: mode(spec.host_ipc, NamespaceMode::Pod),
        pid: mode(spec.host_pid, pid),
        target_id: String::new(),
        // The IDs of a pod's own namespace are filled in later. A runtime refuses one without any.
        userns_options: Some(UserNamespace {
            mode: mode(spec.host_users.or(Some(true)), NamespaceMode::Pod),
            ..UserNamespace::default()
        }),
    }
}

fn groups(of_pod: &PodSecurityContext) -> Vec<i64> {
    let supplemental = items(&of_pod.supplemental_groups);
    of_pod
        .fs_group
        .iter()
        .chain(supplemental)
        .copied()
        .collect()
}

fn groups_policy(of_pod: &PodSecurityContext) -> i32 {
    match of_pod.supplemental_groups_policy.as_deref() {
        Some("Strict") => SupplementalGroupsPolicy::Strict.into(),
        _ => SupplementalGroupsPolicy::Merge.into(),
    }
}

fn selinux(options: &SELinuxOptions) -> SeLinuxOption {
    SeLinuxOption {
        user: options.user.clone().unwrap_or_default(),
        role: options.role.clone().unwrap_or_default(),
        r#type: options.type_.clone().unwrap_or_default(),
        level: options.level.clone().unwrap_or_default(),
    }
}

fn number(value: Option<i64>) -> Option<Int64Value> {
    value.map(|value| Int64Value { value })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn context(
        of_pod: Value,
        own: Value,
        image: &Image,
    ) -> Result<LinuxContainerSecurityContext, SecurityError> {
        let container = json!({"name": "c", "securityContext": own});
        let spec = json!({"securityContext": of_pod, "containers": [container]});
        let pod: Pod = from_value(json!({"spec": spec})).unwrap();
        let host = SecurityHost {
            seccomp_root: Path::new("/root/seccomp"),
            seccomp_default: true,
            also_masked: &[],
        };
        for_container(&pod, &pod.spec().containers[0], image, None, &host)
    }

    #[test]
    fn the_pause_process_is_filtered_wherever_seccomp_is_wanted_or_containers_can_see_it() {
        let filtered = |spec: Value, default| {
            let seccomp =
                for_sandbox(&from_value(json!({"spec": spec})).unwrap(), &[], default).seccomp;
            seccomp.unwrap().profile_type() == ProfileType::RuntimeDefault
        };
        let asks = json!({"seccompProfile": {"type": "RuntimeDefault"}});
        assert!(!filtered(json!({}), false));
        assert!(filtered(json!({}), true));
        assert!(filtered(json!({"shareProcessNamespace": true}), false));
        assert!(filtered(json!({"securityContext": asks}), false));
        assert!(filtered(
            json!({"containers": [{"securityContext": asks}]}),
            false
        ));
    }

    #[test]
    fn non_root_must_be_provable() {
        let strict = json!({"runAsNonRoot": true});
        let named = Image {
            username: "app".into(),
            ..Image::default()
        };
        assert!(
            context(strict.clone(), json!({}), &Image::default())
                .unwrap_err()
                .to_string()
                .contains("will run as root")
        );
        assert!(
            context(strict.clone(), json!({}), &named)
                .unwrap_err()
                .to_string()
                .contains("non-numeric user (app)")
        );
        assert_eq!(
            context(strict.clone(), json!({"runAsUser": 7}), &named)
                .unwrap()
                .run_as_user,
            number(Some(7))
        );
        for wraps_to_root in [1 << 32, -(1 << 32)] {
            let image = Image {
                uid: number(Some(wraps_to_root)),
                ..Image::default()
            };
            assert!(
                context(strict.clone(), json!({}), &image)
                    .unwrap_err()
                    .to_string()
                    .contains("invalid user id")
            );
        }
        assert_eq!(
            context(strict, json!({"runAsNonRoot": false}), &named)
                .unwrap()
                .run_as_username,
            "app"
        );
    }

    #[test]
    fn profiles_and_labels_reach_the_runtime() {
        let of_pod = json!({
            "appArmorProfile": {"type": "Localhost", "localhostProfile": "strict"},
            "seLinuxOptions": {"level": "s0:c1"},
        });
        let own = json!({"seccompProfile": {"type": "Localhost", "localhostProfile": "a.json"}});
        let context = context(of_pod, own, &Image::default()).unwrap();
        assert_eq!(
            context.apparmor,
            Some(profile(ProfileType::Localhost, "strict"))
        );
        assert_eq!(context.apparmor_profile, "localhost/strict");
        assert_eq!(
            context.seccomp,
            Some(profile(ProfileType::Localhost, "/root/seccomp/a.json"))
        );
        assert_eq!(context.selinux_options.unwrap().level, "s0:c1");
    }

    #[test]
    fn a_target_counts_only_where_each_container_has_its_own_processes() {
        let namespace = |spec: Value| {
            let pod = from_value(json!({"spec": spec})).unwrap();
            let host = SecurityHost {
                seccomp_root: Path::new("/"),
                seccomp_default: false,
                also_masked: &[],
            };
            let context = for_container(
                &pod,
                &Container::default(),
                &Image::default(),
                Some("id"),
                &host,
            );
            context.unwrap().namespace_options.unwrap().pid()
        };
        assert_eq!(namespace(json!({})), NamespaceMode::Target);
        assert_eq!(
            namespace(json!({"shareProcessNamespace": true})),
            NamespaceMode::Pod
        );
        assert_eq!(namespace(json!({"hostPID": true})), NamespaceMode::Node);
    }

    #[test]
    fn a_seccomp_profiles_path_is_plain() {
        let profile = json!({"type": "Localhost", "localhostProfile": "./a//b.json"});
        let context = context(
            json!({}),
            json!({"seccompProfile": profile}),
            &Image::default(),
        );
        assert_eq!(
            context.unwrap().seccomp.unwrap().localhost_ref,
            "/root/seccomp/a/b.json"
        );
    }
}
