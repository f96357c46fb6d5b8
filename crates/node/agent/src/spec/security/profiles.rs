//! Picks a container's seccomp and AppArmor profiles.

use std::path::Path;

use k8s_openapi::api::core::v1::{AppArmorProfile, Container, Pod, SeccompProfile};
use plimsoll_cri::v1::{ProfileType, SecurityProfile};
use plimsoll_node_pod::PodExt;

use crate::spec::absolute_path;

/// Followed by a container's name, this is how a profile was chosen before Kubernetes 1.30.
const APPARMOR_ANNOTATION_PREFIX: &str = "container.apparmor.security.beta.kubernetes.io/";
const APPARMOR_FIELD: &str = "appArmorProfile";

#[derive(Debug, thiserror::Error)]
pub enum SecurityProfileError {
    #[error("localhostProfile must be set if {field} type is Localhost")]
    MissingName { field: &'static str },
    #[error("unknown {field} type {type_:?}")]
    UnknownType { field: &'static str, type_: String },
}

pub fn profile(type_: ProfileType, localhost_ref: &str) -> SecurityProfile {
    SecurityProfile {
        profile_type: type_.into(),
        localhost_ref: localhost_ref.into(),
    }
}

/// `root` is the directory of the `Localhost` profiles, and `by_default` is `seccompDefault`.
pub fn seccomp(
    spec: Option<&SeccompProfile>,
    root: &Path,
    by_default: bool,
) -> Result<SecurityProfile, SecurityProfileError> {
    match spec {
        Some(spec) => {
            let name = spec
                .localhost_profile
                .as_deref()
                .filter(|name| !name.is_empty());
            let file = name.map(|name| absolute_path(&format!("{}/{name}", root.display())));
            let file = file.as_deref().map(Path::to_string_lossy);
            parse("seccompProfile", &spec.type_, file.as_deref())
        }
        None if by_default => Ok(profile(ProfileType::RuntimeDefault, "")),
        None => Ok(profile(ProfileType::Unconfined, "")),
    }
}

/// Takes the AppArmor profile from the container's field, the older annotation or the pod's field,
/// in that order. Returns `None` if none of them is set.
pub fn apparmor(
    pod: &Pod,
    container: &Container,
) -> Option<Result<SecurityProfile, SecurityProfileError>> {
    let from_field = |spec: &AppArmorProfile| {
        parse(
            APPARMOR_FIELD,
            &spec.type_,
            spec.localhost_profile.as_deref(),
        )
    };
    let own = container.security_context.as_ref();
    if let Some(spec) = own.and_then(|own| own.app_armor_profile.as_ref()) {
        return Some(from_field(spec));
    }
    let key = format!("{APPARMOR_ANNOTATION_PREFIX}{}", container.name);
    if let Some(name) = pod.annotation(&key).filter(|name| !name.is_empty()) {
        return Some(match name {
            "runtime/default" => Ok(profile(ProfileType::RuntimeDefault, "")),
            "unconfined" => Ok(profile(ProfileType::Unconfined, "")),
            _ => parse(APPARMOR_FIELD, "Localhost", name.strip_prefix("localhost/")),
        });
    }
    let of_pod = pod.spec().security_context.as_ref()?;
    of_pod.app_armor_profile.as_ref().map(from_field)
}

/// Names an AppArmor profile as the annotation does, for runtimes that read only CRI's older field.
pub fn legacy_name(profile: &SecurityProfile) -> String {
    match profile.profile_type() {
        ProfileType::RuntimeDefault => "runtime/default".into(),
        ProfileType::Unconfined => "unconfined".into(),
        ProfileType::Localhost => format!("localhost/{}", profile.localhost_ref),
    }
}

fn parse(
    field: &'static str,
    type_: &str,
    name: Option<&str>,
) -> Result<SecurityProfile, SecurityProfileError> {
    match (type_, name) {
        ("RuntimeDefault", _) => Ok(profile(ProfileType::RuntimeDefault, "")),
        ("Unconfined", _) => Ok(profile(ProfileType::Unconfined, "")),
        ("Localhost", Some(name)) if !name.trim().is_empty() => {
            Ok(profile(ProfileType::Localhost, name))
        }
        ("Localhost", _) => Err(SecurityProfileError::MissingName { field }),
        _ => Err(SecurityProfileError::UnknownType {
            field,
            type_: type_.into(),
        }),
    }
}
