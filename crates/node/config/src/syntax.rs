//! Parses the values that have a syntax of their own: labels, taints, eviction thresholds,
//! reservations and sysctl patterns.

#![deny(clippy::indexing_slicing)]
#![cfg_attr(not(test), deny(clippy::arithmetic_side_effects))]

use std::net::IpAddr;
use std::time::Duration;

use k8s_openapi::api::core::v1::Taint;
use plimsoll_config::duration;
use plimsoll_model::Quantity;

use crate::Threshold;
use crate::error::InvalidValue;

/// The labels under `kubernetes.io` and `k8s.io` that NodeRestriction lets a node give itself, in
/// addition to the two prefixes in [`node_label`].
const SELF_LABELS: [&str; 10] = [
    "beta.kubernetes.io/arch",
    "beta.kubernetes.io/instance-type",
    "beta.kubernetes.io/os",
    "failure-domain.beta.kubernetes.io/region",
    "failure-domain.beta.kubernetes.io/zone",
    "kubernetes.io/arch",
    "kubernetes.io/hostname",
    "kubernetes.io/os",
    "topology.kubernetes.io/region",
    "topology.kubernetes.io/zone",
];

const SIGNALS: [&str; 9] = [
    "memory.available",
    "allocatableMemory.available",
    "nodefs.available",
    "nodefs.inodesFree",
    "imagefs.available",
    "imagefs.inodesFree",
    "containerfs.available",
    "containerfs.inodesFree",
    "pid.available",
];

pub(crate) fn one_of(text: &str, choices: &[&str]) -> Result<(), InvalidValue> {
    if choices.contains(&text) {
        Ok(())
    } else {
        Err(InvalidValue::NotOneOf {
            text: text.to_owned(),
            choices: choices.join(", "),
        })
    }
}

pub(crate) fn address(text: &str) -> Result<IpAddr, InvalidValue> {
    text.parse()
        .map_err(|_| InvalidValue::malformed(text, "an IP address"))
}

pub(crate) fn quantity(text: &str) -> Result<Quantity, InvalidValue> {
    text.parse()
        .map_err(|_| InvalidValue::malformed(text, "a quantity such as 2, 250m or 64Mi"))
}

/// Parses a quantity that must not be negative.
pub(crate) fn amount(text: &str) -> Result<Quantity, InvalidValue> {
    let quantity = quantity(text)?;
    if quantity.milli() < 0 {
        Err(InvalidValue::Negative(text.to_owned()))
    } else {
        Ok(quantity)
    }
}

pub(crate) fn reservation(resource: &str, text: &str) -> Result<Quantity, InvalidValue> {
    one_of(resource, &["cpu", "memory", "ephemeral-storage", "pid"])?;
    amount(text)
}

/// Parses an eviction threshold. Returns `None` for `0%` and `100%`, which both disable the signal.
pub(crate) fn threshold(signal: &str, text: &str) -> Result<Option<Threshold>, InvalidValue> {
    one_of(signal, &SIGNALS)?;
    match text.strip_suffix('%').map(str::parse::<f64>) {
        None => Ok(Some(Threshold::Quantity(amount(text)?))),
        Some(Ok(0.0 | 100.0)) => Ok(None),
        Some(Ok(percent @ 0.0..100.0)) => Ok(Some(Threshold::Percentage(percent))),
        Some(_) => Err(InvalidValue::malformed(
            text,
            "a percentage from 0% to 100%",
        )),
    }
}

/// Parses a minimum reclaim: how much more than the threshold an eviction should free. Unlike a
/// threshold, it may be `100%`.
pub(crate) fn reclaim(signal: &str, text: &str) -> Result<Option<Threshold>, InvalidValue> {
    let whole = text
        .strip_suffix('%')
        .is_some_and(|percent| percent.parse() == Ok(100.0));
    Ok(threshold(signal, text)?.or(whole.then_some(Threshold::Percentage(100.0))))
}

pub(crate) fn grace_period(signal: &str, text: &str) -> Result<Duration, InvalidValue> {
    one_of(signal, &SIGNALS)?;
    Ok(duration::parse_non_negative(text)?)
}

/// Whether the text has only letters, digits and `inner` characters, with a letter or digit at each
/// end.
fn is_word(text: &str, letter: fn(&u8) -> bool, inner: &[u8]) -> bool {
    let bytes = text.as_bytes();
    let edge = |byte: &u8| letter(byte) || byte.is_ascii_digit();
    bytes.first().is_some_and(edge)
        && bytes.last().is_some_and(edge)
        && bytes.iter().all(|b| edge(b) || inner.contains(b))
}

pub(crate) fn is_dns_name(text: &str) -> bool {
    text.len() <= 253
        && text
            .split('.')
            .all(|part| is_word(part, u8::is_ascii_lowercase, b"-"))
}

/// Checks the key and the value of a label or a taint.
fn key_and_value(key: &str, value: &str) -> Result<(), InvalidValue> {
    let is_name = |text: &str| text.len() <= 63 && is_word(text, u8::is_ascii_alphabetic, b"-_.");
    let is_key = match key.split_once('/') {
        Some((domain, name)) => is_dns_name(domain) && is_name(name),
        None => is_name(key),
    };
    if !is_key {
        return Err(InvalidValue::LabelKey(key.to_owned()));
    }
    if !value.is_empty() && !is_name(value) {
        return Err(InvalidValue::LabelValue(value.to_owned()));
    }
    Ok(())
}

/// Checks an annotation's key, which unlike a label's may have capitals in its domain.
pub(crate) fn annotation_key(key: &str) -> Result<(), InvalidValue> {
    key_and_value(&key.to_ascii_lowercase(), "")
}

/// Checks a label that the node registers with.
pub(crate) fn node_label(key: &str, value: &str) -> Result<(), InvalidValue> {
    key_and_value(key, value)?;
    let domain = key.split_once('/').map_or("", |(domain, _)| domain);
    let under = |parent: &str| {
        domain
            .strip_suffix(parent)
            .is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
    };
    let allowed =
        under("kubelet.kubernetes.io") || under("node.kubernetes.io") || SELF_LABELS.contains(&key);
    if (under("kubernetes.io") || under("k8s.io")) && !allowed {
        return Err(InvalidValue::RestrictedLabel(key.to_owned()));
    }
    Ok(())
}

/// Reads `KEY[=VALUE]:EFFECT`.
pub(crate) fn taint(text: &str) -> Result<Taint, InvalidValue> {
    let (pair, effect) = text
        .split_once(':')
        .ok_or_else(|| InvalidValue::malformed(text, "KEY[=VALUE]:EFFECT"))?;
    let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
    let value = (!value.is_empty()).then(|| value.to_owned());
    let taint = Taint {
        key: key.to_owned(),
        value,
        effect: effect.to_owned(),
        time_added: None,
    };
    check_taint(&taint)?;
    Ok(taint)
}

pub(crate) fn check_taint(taint: &Taint) -> Result<(), InvalidValue> {
    key_and_value(&taint.key, taint.value.as_deref().unwrap_or_default())?;
    one_of(
        &taint.effect,
        &["NoSchedule", "PreferNoSchedule", "NoExecute"],
    )
}

/// Checks an entry of `allowedUnsafeSysctls`. It must be a namespaced sysctl, since a pod that set
/// any other would change it for the whole host.
pub(crate) fn sysctl_pattern(pattern: &str) -> Result<(), InvalidValue> {
    const NAMES: [&str; 9] = [
        "sem",
        "shm",
        "shmall",
        "shmmax",
        "shmmni",
        "shm_rmid_forced",
        "msg",
        "msgmax",
        "msgmnb",
    ];
    let name = pattern
        .strip_suffix('*')
        .unwrap_or(pattern)
        .replace('/', ".");
    let well_formed = name
        .bytes()
        .all(|b| b.is_ascii_lowercase() || b.is_ascii_digit() || b"._-".contains(&b));
    let namespaced = name.starts_with("net.")
        || name.starts_with("fs.mqueue.")
        || name
            .strip_prefix("kernel.")
            .is_some_and(|name| name == "msgmni" || NAMES.contains(&name));
    if well_formed && namespaced {
        return Ok(());
    }
    Err(InvalidValue::HostSysctl(pattern.to_owned()))
}
