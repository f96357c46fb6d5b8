//! Validates a static pod, which no API server has seen. The checks cover what the agent relies on,
//! and the references to API objects that a static pod may not have.

use std::collections::HashSet;

use k8s_openapi::api::core::v1::{Container, Pod, PodSpec, Probe, ResourceRequirements, Volume};
use plimsoll_model::{Quantity, QuantityError, items};
use plimsoll_node_pod::PodExt;
use plimsoll_node_volumes::is_claim;

use crate::{
    images::{ImageReference, InvalidReference},
    spec::referenced_objects,
};

const MAX_DNS_LABEL: usize = 63;
const MAX_DNS_SUBDOMAIN: usize = 253;
const MAX_HOSTNAME: usize = 64;

/// The first invalid field of a pod.
#[derive(Debug)]
pub struct InvalidPodField {
    /// Its path, such as `spec.containers[0].name`.
    pub field: String,
    pub problem: FieldProblem,
}

#[derive(Debug, thiserror::Error)]
pub enum FieldProblem {
    #[error("it is required")]
    Required,
    #[error("it is used twice")]
    Duplicate,
    #[error("{value:?} is not one of {}", allowed.join(", "))]
    NotOneOf {
        value: String,
        allowed: &'static [&'static str],
    },
    #[error("{name:?} must be 1 to {max_length} lower-case letters, digits and inner dashes")]
    InvalidName { name: String, max_length: usize },
    #[error("it may hold only letters, digits and dashes")]
    InvalidUid,
    #[error("a pod needs at least one container")]
    NoContainers,
    #[error("a static pod can't have any")]
    EphemeralContainers,
    #[error("a static pod can't refer to objects in the API")]
    ApiReference,
    #[error("a static pod can't have a claim")]
    Claim,
    #[error("{image:?}: {source}")]
    InvalidImage {
        image: String,
        source: InvalidReference,
    },
    #[error("there is no volume {0:?}")]
    UnknownVolume(String),
    #[error("it must be 1 to 65535")]
    InvalidPort,
    #[error("it needs one of exec, httpGet, tcpSocket and grpc")]
    ProbeHandler,
    #[error(transparent)]
    InvalidQuantity(QuantityError),
    #[error("it can't be negative")]
    Negative,
    #[error("it is above the limit")]
    AboveLimit,
}

type Validation = Result<(), InvalidPodField>;

impl FieldProblem {
    /// Fails a validation with this problem in `field`.
    fn at(self, field: impl Into<String>) -> Validation {
        Err(InvalidPodField {
            field: field.into(),
            problem: self,
        })
    }
}

/// Validates a pod as its file has it, before `node_name` is appended to its name.
pub fn validate(pod: &Pod, node_name: &str) -> Validation {
    let spec = pod.spec();
    validate_metadata(pod, node_name)?;
    if spec.containers.is_empty() {
        return FieldProblem::NoContainers.at("spec.containers");
    }
    if !items(&spec.ephemeral_containers).is_empty() {
        return FieldProblem::EphemeralContainers.at("spec.ephemeralContainers");
    }
    let restart_policies = &["Always", "OnFailure", "Never"];
    one_of("spec.restartPolicy", &spec.restart_policy, restart_policies)?;
    let dns_policies = &["ClusterFirst", "ClusterFirstWithHostNet", "Default", "None"];
    one_of("spec.dnsPolicy", &spec.dns_policy, dns_policies)?;
    if let Some(name) = &spec.hostname_override {
        dns_subdomain("spec.hostnameOverride", name, MAX_HOSTNAME)?;
    }
    refuse_api_references(pod)?;
    validate_volumes(items(&spec.volumes))?;
    validate_containers(spec)
}

fn validate_metadata(pod: &Pod, node_name: &str) -> Validation {
    let max_length = MAX_DNS_SUBDOMAIN.saturating_sub(format!("-{node_name}").len());
    dns_subdomain("metadata.name", pod.name(), max_length)?;
    if !pod.namespace().is_empty() {
        dns_label("metadata.namespace", pod.namespace())?;
    }
    if pod.metadata.uid.is_some() && !pod.uid().is_plain() {
        return FieldProblem::InvalidUid.at("metadata.uid");
    }
    Ok(())
}

fn refuse_api_references(pod: &Pod) -> Validation {
    let spec = pod.spec();
    let account = spec.service_account_name.as_deref().unwrap_or_default();
    if !account.is_empty() {
        return FieldProblem::ApiReference.at("spec.serviceAccountName");
    }
    if !items(&spec.image_pull_secrets).is_empty() {
        return FieldProblem::ApiReference.at("spec.imagePullSecrets");
    }
    // A RuntimeClass is the one object that a static pod may name. Any other is behind a variable.
    if referenced_objects(pod).len() != usize::from(spec.runtime_class_name.is_some()) {
        return FieldProblem::ApiReference.at("spec.containers");
    }
    Ok(())
}

fn validate_volumes(volumes: &[Volume]) -> Validation {
    let mut names = HashSet::new();
    for (index, volume) in volumes.iter().enumerate() {
        let field = format!("spec.volumes[{index}]");
        dns_label(&format!("{field}.name"), &volume.name)?;
        if !names.insert(&volume.name) {
            return FieldProblem::Duplicate.at(format!("{field}.name"));
        }
        let mut projected = volume
            .projected
            .iter()
            .flat_map(|projected| items(&projected.sources));
        let needs_api = volume.config_map.is_some()
            || volume.secret.is_some()
            || projected.any(|source| source.downward_api.is_none());
        if needs_api {
            return FieldProblem::ApiReference.at(field);
        }
        if is_claim(volume) {
            return FieldProblem::Claim.at(field);
        }
    }
    Ok(())
}

fn validate_containers(spec: &PodSpec) -> Validation {
    let mut names = HashSet::new();
    for (list, containers) in [
        ("initContainers", items(&spec.init_containers)),
        ("containers", &spec.containers),
    ] {
        for (index, container) in containers.iter().enumerate() {
            let field = format!("spec.{list}[{index}]");
            if !names.insert(&container.name) {
                return FieldProblem::Duplicate.at(format!("{field}.name"));
            }
            if let Err(invalid) = validate_container(container, items(&spec.volumes)) {
                return invalid.problem.at(format!("{field}.{}", invalid.field));
            }
        }
    }
    Ok(())
}

/// The path of an invalid field starts from the container.
fn validate_container(container: &Container, volumes: &[Volume]) -> Validation {
    dns_label("name", &container.name)?;
    let image = container.image.as_deref().unwrap_or_default();
    if image.is_empty() {
        return FieldProblem::Required.at("image");
    }
    if let Err(source) = ImageReference::parse(image) {
        let image = image.into();
        return FieldProblem::InvalidImage { image, source }.at("image");
    }
    let policies = &["Always", "IfNotPresent", "Never"];
    one_of("imagePullPolicy", &container.image_pull_policy, policies)?;
    for (index, rule) in items(&container.restart_policy_rules).iter().enumerate() {
        if container.restart_policy.is_none() {
            return FieldProblem::Required.at("restartPolicy");
        }
        if rule.action.is_empty() {
            return FieldProblem::Required.at(format!("restartPolicyRules[{index}].action"));
        }
        if rule
            .exit_codes
            .as_ref()
            .is_none_or(|codes| codes.operator.is_empty())
        {
            let field = format!("restartPolicyRules[{index}].exitCodes.operator");
            return FieldProblem::Required.at(field);
        }
    }
    for (index, mount) in items(&container.volume_mounts).iter().enumerate() {
        if volumes.iter().all(|volume| volume.name != mount.name) {
            let problem = FieldProblem::UnknownVolume(mount.name.clone());
            return problem.at(format!("volumeMounts[{index}].name"));
        }
        if mount.mount_path.is_empty() {
            return FieldProblem::Required.at(format!("volumeMounts[{index}].mountPath"));
        }
    }
    for (index, port) in items(&container.ports).iter().enumerate() {
        if !(1..=65535).contains(&port.container_port) {
            return FieldProblem::InvalidPort.at(format!("ports[{index}].containerPort"));
        }
    }
    validate_probe("startupProbe", &container.startup_probe)?;
    validate_probe("readinessProbe", &container.readiness_probe)?;
    validate_probe("livenessProbe", &container.liveness_probe)?;
    container
        .resources
        .as_ref()
        .map_or(Ok(()), validate_resources)
}

fn validate_probe(field: &str, probe: &Option<Probe>) -> Validation {
    let Some(probe) = probe else { return Ok(()) };
    let handlers = [
        probe.exec.is_some(),
        probe.http_get.is_some(),
        probe.tcp_socket.is_some(),
        probe.grpc.is_some(),
    ];
    if handlers.iter().filter(|is_set| **is_set).count() != 1 {
        return FieldProblem::ProbeHandler.at(field);
    }
    Ok(())
}

fn validate_resources(resources: &ResourceRequirements) -> Validation {
    let limit_of = |resource: &str| -> Option<Quantity> {
        resources.limits.as_ref()?.get(resource)?.0.parse().ok()
    };
    for (list, amounts) in [
        ("requests", &resources.requests),
        ("limits", &resources.limits),
    ] {
        for (resource, text) in amounts.iter().flatten() {
            let field = format!("resources.{list}.{resource}");
            let amount: Quantity = match text.0.parse() {
                Ok(amount) => amount,
                Err(error) => return FieldProblem::InvalidQuantity(error).at(field),
            };
            if amount.milli() < 0 {
                return FieldProblem::Negative.at(field);
            }
            if limit_of(resource).is_some_and(|limit| amount > limit) {
                return FieldProblem::AboveLimit.at(field);
            }
        }
    }
    Ok(())
}

fn one_of(field: &str, value: &Option<String>, allowed: &'static [&'static str]) -> Validation {
    match value.clone() {
        Some(value) if !allowed.contains(&value.as_str()) => {
            FieldProblem::NotOneOf { value, allowed }.at(field)
        }
        _ => Ok(()),
    }
}

/// Names end up in paths, so this check also keeps a pod's files inside its directory.
fn dns_label(field: &str, name: &str) -> Validation {
    if name.contains('.') {
        return invalid_name(name, MAX_DNS_LABEL).at(field);
    }
    dns_subdomain(field, name, MAX_DNS_LABEL)
}

fn dns_subdomain(field: &str, name: &str, max_length: usize) -> Validation {
    let is_label = |label: &str| {
        !label.is_empty()
            && label.trim_matches('-') == label
            && label
                .chars()
                .all(|c| matches!(c, 'a'..='z' | '0'..='9' | '-'))
    };
    if name.len() > max_length || !name.split('.').all(is_label) {
        return invalid_name(name, max_length).at(field);
    }
    Ok(())
}

fn invalid_name(name: &str, max_length: usize) -> FieldProblem {
    FieldProblem::InvalidName {
        name: name.into(),
        max_length,
    }
}
