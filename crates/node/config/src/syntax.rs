//! The small languages inside settings: labels, taints, thresholds, reservations and sysctl
//! patterns.

#![deny(clippy::indexing_slicing)]
#![cfg_attr(not(test), deny(clippy::arithmetic_side_effects))]

use std::net::IpAddr;
use std::time::Duration;

use k8s_openapi::api::core::v1::Taint;
use plimsoll_model::Quantity;

use crate::{Threshold, duration};

/// The labels under `kubernetes.io` and `k8s.io` that NodeRestriction lets a node give itself,
/// beside two prefixes.
const OWN_LABELS: [&str; 10] = [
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

pub(crate) fn one_of(text: &str, choices: &[&str]) -> Result<(), String> {
    if choices.contains(&text) {
        Ok(())
    } else {
        Err(format!("{text:?} is not one of {}", choices.join(", ")))
    }
}

pub(crate) fn address(text: &str) -> Result<IpAddr, String> {
    text.parse()
        .map_err(|_| format!("{text:?} is not an IP address"))
}

pub(crate) fn quantity(text: &str) -> Result<Quantity, String> {
    text.parse()
        .map_err(|_| format!("{text:?} is not a quantity such as 2, 250m or 64Mi"))
}

pub(crate) fn amount(text: &str) -> Result<Quantity, String> {
    let quantity = quantity(text)?;
    if quantity.milli() < 0 {
        Err(format!("{text} is negative"))
    } else {
        Ok(quantity)
    }
}

pub(crate) fn reservation(resource: &str, text: &str) -> Result<Quantity, String> {
    one_of(resource, &["cpu", "memory", "ephemeral-storage", "pid"])?;
    amount(text)
}

/// `None` for `0%` and `100%`, which both switch a signal off.
pub(crate) fn threshold(signal: &str, text: &str) -> Result<Option<Threshold>, String> {
    one_of(signal, &SIGNALS)?;
    match text.strip_suffix('%').map(str::parse::<f64>) {
        None => Ok(Some(Threshold::Quantity(amount(text)?))),
        Some(Ok(0.0 | 100.0)) => Ok(None),
        Some(Ok(percent @ 0.0..100.0)) => Ok(Some(Threshold::Percentage(percent))),
        Some(_) => Err(format!("{text:?} is not a percentage from 0% to 100%")),
    }
}

/// How much more than its threshold an eviction is to free. Unlike a threshold, it may be all there
/// is.
pub(crate) fn reclaim(signal: &str, text: &str) -> Result<Option<Threshold>, String> {
    let whole = text
        .strip_suffix('%')
        .is_some_and(|percent| percent.parse() == Ok(100.0));
    Ok(threshold(signal, text)?.or(whole.then_some(Threshold::Percentage(100.0))))
}

pub(crate) fn grace_period(signal: &str, text: &str) -> Result<Duration, String> {
    one_of(signal, &SIGNALS)?;
    duration::parse_non_negative(text).map_err(|error| error.to_string())
}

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

fn key_and_value(key: &str, value: &str) -> Result<(), String> {
    const RULE: &str =
        "up to 63 letters, digits, '-', '_' and '.', with a letter or digit at each end";
    let is_name = |text: &str| text.len() <= 63 && is_word(text, u8::is_ascii_alphabetic, b"-_.");
    if !key.split_once('/').map_or(is_name(key), |(domain, name)| {
        is_dns_name(domain) && is_name(name)
    }) {
        return Err(format!(
            "{key:?} is not a valid key: after an optional domain and '/', it takes {RULE}"
        ));
    }
    if value.is_empty() || is_name(value) {
        Ok(())
    } else {
        Err(format!("{value:?} is not a valid value: it takes {RULE}"))
    }
}

pub(crate) fn node_label(key: &str, value: &str) -> Result<(), String> {
    key_and_value(key, value)?;
    let domain = key.split_once('/').map_or("", |(domain, _)| domain);
    let under = |parent: &str| {
        domain
            .strip_suffix(parent)
            .is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
    };
    let allowed =
        under("kubelet.kubernetes.io") || under("node.kubernetes.io") || OWN_LABELS.contains(&key);
    if (under("kubernetes.io") || under("k8s.io")) && !allowed {
        return Err(format!(
            "a node may not give itself the label {key}: use kubectl label, or a name under \
             node.kubernetes.io or kubelet.kubernetes.io"
        ));
    }
    Ok(())
}

/// Reads `KEY[=VALUE]:EFFECT`.
pub(crate) fn taint(text: &str) -> Result<Taint, String> {
    let (pair, effect) = text
        .split_once(':')
        .ok_or_else(|| format!("{text:?} is not KEY[=VALUE]:EFFECT"))?;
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

pub(crate) fn check_taint(taint: &Taint) -> Result<(), String> {
    key_and_value(&taint.key, taint.value.as_deref().unwrap_or_default())?;
    one_of(
        &taint.effect,
        &["NoSchedule", "PreferNoSchedule", "NoExecute"],
    )
}

/// A pod that set a sysctl outside the kernel's namespaces would change it for the whole host.
pub(crate) fn sysctl_pattern(pattern: &str) -> Result<(), String> {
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
    Err(format!(
        "{pattern:?} is not a namespaced sysctl: kernel.shm*, kernel.msg*, kernel.sem, \
         fs.mqueue.* or net.*"
    ))
}
