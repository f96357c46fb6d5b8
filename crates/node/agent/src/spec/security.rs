//! Security contexts. A container's own settings win over its pod's.

use std::{path::Path, sync::LazyLock};

use k8s_openapi::api::core::v1::{
    AppArmorProfile, Container, Pod, PodSecurityContext, PodSpec, SELinuxOptions, SeccompProfile,
    SecurityContext,
};
use plimsoll_cri::v1::{
    Capability, Image, Int64Value, LinuxContainerSecurityContext, LinuxSandboxSecurityContext,
    NamespaceMode, NamespaceOption, ProfileType, SeLinuxOption, SecurityProfile,
    SupplementalGroupsPolicy,
};
use plimsoll_model::{items, requests::containers};

use crate::manifest::Manifest;

const MASKED: [&str; 12] = [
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
const READ_ONLY: [&str; 5] = [
    "/proc/bus",
    "/proc/fs",
    "/proc/irq",
    "/proc/sys",
    "/proc/sysrq-trigger",
];

/// What a security context depends on besides the pod.
pub struct Host<'a> {
    pub seccomp_root: &'a Path,
    pub seccomp_default: bool,
    /// Paths to mask besides the usual ones.
    pub also_masked: &'a [String],
}

fn of_pod(spec: &PodSpec) -> &PodSecurityContext {
    static EMPTY: LazyLock<PodSecurityContext> = LazyLock::new(PodSecurityContext::default);
    spec.security_context.as_ref().unwrap_or(&EMPTY)
}

fn number(value: Option<i64>) -> Option<Int64Value> {
    value.map(|value| Int64Value { value })
}

/// The user that all the pod's containers run as, if they name the same one.
pub fn sole_user(spec: &PodSpec) -> Option<i64> {
    let shared = of_pod(spec).run_as_user;
    let mut users = containers(spec).map(|one| {
        one.security_context
            .as_ref()
            .and_then(|own| own.run_as_user)
            .or(shared)
    });
    let first = users.next()?;
    first.filter(|_| users.all(|user| user == first))
}

pub fn for_sandbox(pod: &Pod, seccomp_default: bool) -> LinuxSandboxSecurityContext {
    let shared = of_pod(pod.spec());
    // Compiling a filter takes runc a tenth of a pod's start. The pause process gets none where
    // that would protect nothing: no container can see it, and neither the pod nor the node asks
    // for seccomp.
    let visible = namespaces(pod.spec()).pid() != NamespaceMode::Container;
    let own_profile = |member: crate::manifest::Member| {
        member
            .container
            .security_context
            .as_ref()
            .is_some_and(|own| own.seccomp_profile.is_some())
    };
    let filtered = visible
        || seccomp_default
        || shared.seccomp_profile.is_some()
        || pod.members().any(own_profile);
    let privileged = |own: &Option<SecurityContext>| {
        own.as_ref().is_some_and(|own| own.privileged == Some(true))
    };
    LinuxSandboxSecurityContext {
        namespace_options: Some(namespaces(pod.spec())),
        selinux_options: shared.se_linux_options.as_ref().map(selinux),
        run_as_user: number(shared.run_as_user),
        run_as_group: number(shared.run_as_group.filter(|_| shared.run_as_user.is_some())),
        supplemental_groups: groups(shared),
        supplemental_groups_policy: groups_policy(shared),
        privileged: pod
            .members()
            .any(|member| privileged(&member.container.security_context)),
        seccomp: Some(profile(
            if filtered {
                ProfileType::RuntimeDefault
            } else {
                ProfileType::Unconfined
            },
            "",
        )),
    }
}

/// `target` is the ID of the container whose processes an ephemeral container is to see.
pub fn for_container(
    pod: &Pod,
    container: &Container,
    image: &Image,
    target: Option<&str>,
    host: &Host,
) -> Result<LinuxContainerSecurityContext, String> {
    let (shared, own) = (
        of_pod(pod.spec()),
        container.security_context.clone().unwrap_or_default(),
    );
    let user = own.run_as_user.or(shared.run_as_user);
    let image_user = image
        .uid
        .map(|uid| uid.value)
        .or(image.username.is_empty().then_some(0));
    if own.run_as_non_root.or(shared.run_as_non_root) == Some(true) {
        let fault = match (user, image_user) {
            (Some(0), _) => Some("container's runAsUser breaks non-root policy".into()),
            (None, Some(0)) => Some("container has runAsNonRoot and image will run as root".into()),
            // Runtimes cut a user ID down to 32 bits, which may leave root's.
            (None, Some(id)) if !(1..=i32::MAX.into()).contains(&id) => Some(format!(
                "container has runAsNonRoot and image has an invalid user id ({id})"
            )),
            (None, None) => Some(format!(
                "container has runAsNonRoot and image has non-numeric user ({}), cannot verify \
                 user is non-root",
                image.username
            )),
            _ => None,
        };
        if let Some(fault) = fault {
            return Err(format!(
                "{fault} (pod: {:?}, container: {})",
                pod.long_name(),
                container.name
            ));
        }
    }
    let mut namespaces = namespaces(pod.spec());
    if let Some(target) = target {
        (namespaces.pid, namespaces.target_id) = (NamespaceMode::Target.into(), target.into());
    }
    let paths = |usual: &[&str], more: &[String]| match own.proc_mount.as_deref() {
        Some("Unmasked") => Vec::new(),
        _ => usual
            .iter()
            .map(ToString::to_string)
            .chain(more.iter().cloned())
            .collect(),
    };
    let apparmor = apparmor(pod, container).transpose()?;
    Ok(LinuxContainerSecurityContext {
        capabilities: own.capabilities.as_ref().map(|capabilities| Capability {
            add_capabilities: items(&capabilities.add).into(),
            drop_capabilities: items(&capabilities.drop).into(),
        }),
        privileged: own.privileged == Some(true),
        namespace_options: Some(namespaces),
        selinux_options: own
            .se_linux_options
            .as_ref()
            .or(shared.se_linux_options.as_ref())
            .map(selinux),
        run_as_user: number(user.or(image_user)),
        run_as_username: if user.or(image_user).is_none() {
            image.username.clone()
        } else {
            String::new()
        },
        run_as_group: number(own.run_as_group.or(shared.run_as_group)),
        readonly_rootfs: own.read_only_root_filesystem == Some(true),
        supplemental_groups: groups(shared),
        supplemental_groups_policy: groups_policy(shared),
        no_new_privs: own.allow_privilege_escalation == Some(false),
        masked_paths: paths(&MASKED, host.also_masked),
        readonly_paths: paths(&READ_ONLY, &[]),
        seccomp: Some(seccomp(
            own.seccomp_profile
                .as_ref()
                .or(shared.seccomp_profile.as_ref()),
            host,
        )?),
        apparmor_profile: apparmor.as_ref().map_or(String::new(), |profile| {
            match profile.profile_type() {
                ProfileType::RuntimeDefault => "runtime/default".into(),
                ProfileType::Unconfined => "unconfined".into(),
                ProfileType::Localhost => format!("localhost/{}", profile.localhost_ref),
            }
        }),
        apparmor,
    })
}

fn namespaces(spec: &PodSpec) -> NamespaceOption {
    let mode = |of_host, otherwise| {
        if of_host == Some(true) {
            NamespaceMode::Node
        } else {
            otherwise
        }
        .into()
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
    }
}

fn groups(shared: &PodSecurityContext) -> Vec<i64> {
    shared
        .fs_group
        .iter()
        .chain(items(&shared.supplemental_groups))
        .copied()
        .collect()
}

fn groups_policy(shared: &PodSecurityContext) -> i32 {
    match shared.supplemental_groups_policy.as_deref() {
        Some("Strict") => SupplementalGroupsPolicy::Strict.into(),
        _ => SupplementalGroupsPolicy::Merge.into(),
    }
}

fn selinux(options: &SELinuxOptions) -> SeLinuxOption {
    let [user, role, r#type, level] =
        [&options.user, &options.role, &options.type_, &options.level]
            .map(|part| part.clone().unwrap_or_default());
    SeLinuxOption {
        user,
        role,
        r#type,
        level,
    }
}

fn profile(kind: ProfileType, reference: &str) -> SecurityProfile {
    SecurityProfile {
        profile_type: kind.into(),
        localhost_ref: reference.into(),
    }
}

fn named_profile(what: &str, kind: &str, name: Option<&str>) -> Result<SecurityProfile, String> {
    match (kind, name) {
        ("RuntimeDefault", _) => Ok(profile(ProfileType::RuntimeDefault, "")),
        ("Unconfined", _) => Ok(profile(ProfileType::Unconfined, "")),
        ("Localhost", Some(name)) if !name.trim().is_empty() => {
            Ok(profile(ProfileType::Localhost, name))
        }
        ("Localhost", _) => Err(format!(
            "localhostProfile must be set if {what} type is Localhost"
        )),
        _ => Err(format!("unknown {what} type {kind:?}")),
    }
}

fn seccomp(wanted: Option<&SeccompProfile>, host: &Host) -> Result<SecurityProfile, String> {
    let default = if host.seccomp_default {
        "RuntimeDefault"
    } else {
        "Unconfined"
    };
    let file = wanted
        .and_then(|wanted| wanted.localhost_profile.as_deref())
        .filter(|file| !file.is_empty());
    let file = file.map(|file| format!("{}/{file}", host.seccomp_root.display()));
    named_profile(
        "seccompProfile",
        wanted.map_or(default, |wanted| &wanted.type_),
        file.as_deref(),
    )
}

/// From the container's field, the older annotation or the pod's field, in that order.
pub fn apparmor(pod: &Pod, container: &Container) -> Option<Result<SecurityProfile, String>> {
    let named = |kind: &str, name: Option<&str>| named_profile("appArmorProfile", kind, name);
    let field =
        |wanted: &AppArmorProfile| named(&wanted.type_, wanted.localhost_profile.as_deref());
    let annotated = || {
        let key = format!(
            "container.apparmor.security.beta.kubernetes.io/{}",
            container.name
        );
        Some(
            match pod.annotation(&key).filter(|value| !value.is_empty())? {
                "runtime/default" => named("RuntimeDefault", None),
                "unconfined" => named("Unconfined", None),
                other => named("Localhost", other.strip_prefix("localhost/")),
            },
        )
    };
    let own = container
        .security_context
        .as_ref()
        .and_then(|own| own.app_armor_profile.as_ref());
    own.map(field)
        .or_else(annotated)
        .or_else(|| of_pod(pod.spec()).app_armor_profile.as_ref().map(field))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn context(
        shared: Value,
        own: Value,
        image: &Image,
    ) -> Result<LinuxContainerSecurityContext, String> {
        let spec = json!({"securityContext": shared, "containers": [{"name": "c", "securityContext": own}]});
        let pod: Pod = from_value(json!({"spec": spec})).unwrap();
        let host = Host {
            seccomp_root: Path::new("/root/seccomp"),
            seccomp_default: true,
            also_masked: &[],
        };
        for_container(&pod, &pod.spec().containers[0], image, None, &host)
    }

    #[test]
    fn the_pause_process_is_filtered_wherever_seccomp_is_wanted_or_containers_can_see_it() {
        let filtered = |spec: Value, default| {
            let seccomp = for_sandbox(&from_value(json!({"spec": spec})).unwrap(), default).seccomp;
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
                .contains("will run as root")
        );
        assert!(
            context(strict.clone(), json!({}), &named)
                .unwrap_err()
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
        let shared = json!({
            "appArmorProfile": {"type": "Localhost", "localhostProfile": "strict"},
            "seLinuxOptions": {"level": "s0:c1"},
        });
        let own = json!({"seccompProfile": {"type": "Localhost", "localhostProfile": "a.json"}});
        let context = context(shared, own, &Image::default()).unwrap();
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
}
