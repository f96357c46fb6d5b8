//! Judges the settings as a whole: what is refused, and what is warned of.

use std::net::IpAddr;
use std::time::Duration;

use crate::layers::Layers;
use crate::{Authentication, AuthorizationMode, Error, NodeSettings, fields, syntax};

/// Refuses settings that contradict each other, and security settings that would not be enforced.
pub(crate) fn refuse(from: &Layers, settings: &NodeSettings) -> Result<(), Error> {
    let levels: Vec<String> = from.or_empty("enforceNodeAllocatable")?;
    let verification = from.text("imagePullCredentialsVerificationPolicy")?;
    let s = settings;
    let restart = s.crash_loop_back_off.max_container_restart_period;
    let graceless = s
        .eviction_soft
        .keys()
        .find(|signal| !s.eviction_soft_grace_period.contains_key(*signal));
    let unverified = "pods' rights to images already on the node are not verified here: remove \
                      this, and use the AlwaysPullImages admission plugin";

    #[rustfmt::skip]
    let rules = [
        (verification.is_some_and(|policy| policy != "NeverVerify"), "imagePullCredentialsVerificationPolicy", unverified),
        (from.value("featureGates")["KubeletEnsureSecretPulledImages"] == true, "featureGates",
            &format!("KubeletEnsureSecretPulledImages: {unverified}")),
        (s.pod_pids_limit.is_some() && !s.cgroups_per_qos, "podPidsLimit", "can't be enforced without cgroupsPerQOS"),
        ((s.pinning.static_cpus || s.pinning.static_memory) && !s.cgroups_per_qos, "cgroupsPerQOS",
            "can't be false under a static CPU or memory policy"),
        (!syntax::is_dns_name(&s.node_name), "hostname-override",
            &format!("{:?} can't name a Node, which takes a DNS name of letters, digits, '-' and '.'", s.node_name)),
        (!fits_one_node(&s.node_ips), "node-ip", "takes one address, or one IPv4 and one IPv6 address"),
        (s.bootstrap_kubeconfig.is_some() && s.kubeconfig.is_none(), "bootstrap-kubeconfig",
            "needs --kubeconfig, where the new credentials are written"),
        (s.tls_cert_file.is_some() && s.tls_private_key_file.is_none(), "tlsCertFile", "needs tlsPrivateKeyFile"),
        (s.tls_cert_file.is_none() && s.tls_private_key_file.is_some(), "tlsPrivateKeyFile", "needs tlsCertFile"),
        (levels.len() > 1 && levels.iter().any(|level| level == "none"), "enforceNodeAllocatable", "none must stand alone"),
        (!s.cgroups_per_qos && levels.iter().any(|level| level != "none"), "cgroupsPerQOS",
            "can be false only when enforceNodeAllocatable is empty"),
        (graceless.is_some(), "evictionSoft",
            &format!("{} needs an entry in evictionSoftGracePeriod", graceless.map_or("", String::as_str))),
        (s.cgroup_root.split('/').any(|part| part == ".."), "cgroupRoot", "must not hold '..'"),
        (!(Duration::from_millis(1)..=Duration::from_secs(1)).contains(&s.cpu_cfs_quota_period), "cpuCFSQuotaPeriod",
            "must be from 1ms to 1s"),
        (!(Duration::from_secs(1)..=Duration::from_secs(300)).contains(&restart),
            "crashLoopBackOff.maxContainerRestartPeriod", "must be from 1s to 5m"),
        (s.serialize_image_pulls && s.max_parallel_image_pulls > Some(1), "maxParallelImagePulls",
            "can't be more than 1 while serializeImagePulls is true"),
        (s.image_gc_low_threshold_percent >= s.image_gc_high_threshold_percent, "imageGCHighThresholdPercent",
            &format!("must be more than imageGCLowThresholdPercent, which is {}", s.image_gc_low_threshold_percent)),
        (s.image_maximum_gc_age.is_some_and(|age| age <= s.image_minimum_gc_age), "imageMaximumGCAge",
            "must be more than imageMinimumGCAge"),
        (s.shutdown_grace_period_critical_pods > s.shutdown_grace_period, "shutdownGracePeriodCriticalPods",
            "must not be more than shutdownGracePeriod"),
        (s.shutdown_grace_period_by_pod_priority.iter().any(|one| one.shutdown_grace_period_seconds > u32::MAX.into()),
            "shutdownGracePeriodByPodPriority", "shutdownGracePeriodSeconds must not be more than 4294967295"),
        (!s.shutdown_grace_period_by_pod_priority.is_empty() && !s.shutdown_grace_period.is_zero(),
            "shutdownGracePeriodByPodPriority", "can't be set together with shutdownGracePeriod"),
    ];
    match rules.into_iter().find(|(broken, ..)| *broken) {
        Some((_, key, message)) => Err(from.place(key).error(message)),
        None => Ok(()),
    }
}

fn fits_one_node(addresses: &[IpAddr]) -> bool {
    match addresses {
        [] | [_] => true,
        [a, b] => a.is_ipv4() != b.is_ipv4() && !a.is_unspecified() && !b.is_unspecified(),
        _ => false,
    }
}

/// One line for each setting that does less than it would in kubelet, or that leaves the node open.
pub(crate) fn warnings(from: &Layers, settings: &NodeSettings) -> Result<Vec<String>, Error> {
    let mut warnings = Vec::new();
    let mut warn = |key, message: &str| warnings.push(format!("{}: {message}", from.place(key)));
    for field in fields::INERT.iter().filter(|field| from.is_changed(field)) {
        warn(field.key(), "has no effect in Plimsoll");
    }
    if from
        .or_empty::<Vec<String>>("enforceNodeAllocatable")?
        .iter()
        .any(|level| level != "pods" && level != "none")
    {
        warn(
            "enforceNodeAllocatable",
            "levels other than pods have no effect in Plimsoll",
        );
    }
    for (key, thresholds) in [
        ("evictionHard", &settings.eviction_hard),
        ("evictionSoft", &settings.eviction_soft),
    ] {
        if thresholds
            .keys()
            .any(|signal| signal.starts_with("containerfs."))
        {
            warn(
                key,
                "containerfs thresholds have no effect: writable layers are held to those of \
                 imagefs, or in a split store of nodefs",
            );
        }
    }
    if matches!(
        from.text("tlsMinVersion")?.as_deref(),
        Some("VersionTLS10" | "VersionTLS11")
    ) {
        warn(
            "tlsMinVersion",
            "has no effect in Plimsoll, which serves nothing older than TLS 1.2",
        );
    }
    let open = settings.authentication.anonymous.enabled
        && settings.authorization.mode == AuthorizationMode::AlwaysAllow;
    if open && settings.enable_server {
        let port = settings.port;
        let advice = "set --anonymous-auth=false or --authorization-mode=Webhook";
        warn(
            "authorization.mode",
            &format!(
                "anyone who reaches port {port} has full access to this node's pods: {advice}"
            ),
        );
    }
    let Authentication {
        x509, anonymous, ..
    } = &settings.authentication;
    if settings.enable_server
        && settings.kubeconfig.is_some()
        && x509.client_ca_file.is_none()
        && !anonymous.enabled
    {
        let effect =
            "so the API server's certificate is refused, and with it kubectl logs and exec";
        warn(
            "authentication.x509.clientCAFile",
            &format!("is not set, {effect}: set it or --client-ca-file"),
        );
    }
    Ok(warnings)
}
