//! Validates the settings as a whole: which combinations are refused, and which get a warning.

use std::net::IpAddr;
use std::time::Duration;

use crate::layers::Layers;
use crate::{Authentication, AuthorizationMode, Error, NodeSettings, fields, syntax};

/// Refuses settings that contradict each other, and security settings that would not be enforced.
pub(crate) fn check(from: &Layers, settings: &NodeSettings) -> Result<(), Error> {
    let validator = Validator { from, settings };
    validator.enforcement()?;
    validator.identity()?;
    validator.resources()?;
    validator.containers_and_images()?;
    validator.shutdown()
}

struct Validator<'a> {
    from: &'a Layers,
    settings: &'a NodeSettings,
}

impl Validator<'_> {
    /// Fails with `message`, at the place where `key` was set, if the condition is true.
    fn refuse_if(&self, condition: bool, key: &'static str, message: &str) -> Result<(), Error> {
        if condition {
            return Err(self.from.location(key).error(message));
        }
        Ok(())
    }

    /// Checks the settings that ask for a protection that the node couldn't give.
    fn enforcement(&self) -> Result<(), Error> {
        let settings = self.settings;
        self.refuse_if(
            settings.pod_pids_limit.is_some() && !settings.cgroups_per_qos,
            "podPidsLimit",
            "can't be enforced without cgroupsPerQOS",
        )?;
        self.refuse_if(
            !settings.ids_per_pod.is_multiple_of(65536),
            "userNamespaces.idsPerPod",
            "must be a multiple of 65536",
        )?;
        let has_static_policy = settings.pinning.static_cpus || settings.pinning.static_memory;
        self.refuse_if(
            has_static_policy && !settings.cgroups_per_qos,
            "cgroupsPerQOS",
            "can't be false under a static CPU or memory policy",
        )
    }

    /// Checks the node's name, addresses and credentials.
    fn identity(&self) -> Result<(), Error> {
        let settings = self.settings;
        let name = &settings.node_name;
        self.refuse_if(
            !syntax::is_dns_name(name),
            "hostname-override",
            &format!(
                "{name:?} can't name a Node, which takes a DNS name of letters, digits, '-' and '.'"
            ),
        )?;
        self.refuse_if(
            !fits_one_node(&settings.node_ips),
            "node-ip",
            "takes one address, or one IPv4 and one IPv6 address",
        )?;
        self.refuse_if(
            settings.bootstrap_kubeconfig.is_some() && settings.kubeconfig.is_none(),
            "bootstrap-kubeconfig",
            "needs --kubeconfig, where the new credentials are written",
        )?;
        let has_certificate = settings.tls_cert_file.is_some();
        let has_key = settings.tls_private_key_file.is_some();
        self.refuse_if(
            has_certificate && !has_key,
            "tlsCertFile",
            "needs tlsPrivateKeyFile",
        )?;
        self.refuse_if(
            has_key && !has_certificate,
            "tlsPrivateKeyFile",
            "needs tlsCertFile",
        )
    }

    /// Checks the settings of cgroups and eviction.
    fn resources(&self) -> Result<(), Error> {
        let settings = self.settings;
        let levels: Vec<String> = self.from.or_empty("enforceNodeAllocatable")?;
        self.refuse_if(
            levels.len() > 1 && levels.iter().any(|level| level == "none"),
            "enforceNodeAllocatable",
            "none must stand alone",
        )?;
        self.refuse_if(
            !settings.cgroups_per_qos && levels.iter().any(|level| level != "none"),
            "cgroupsPerQOS",
            "can be false only when enforceNodeAllocatable is empty",
        )?;
        for signal in settings.eviction_soft.keys() {
            self.refuse_if(
                !settings.eviction_soft_grace_period.contains_key(signal),
                "evictionSoft",
                &format!("{signal} needs an entry in evictionSoftGracePeriod"),
            )?;
        }
        self.refuse_if(
            settings.cgroup_root.split('/').any(|part| part == ".."),
            "cgroupRoot",
            "must not hold '..'",
        )?;
        let quota_periods = Duration::from_millis(1)..=Duration::from_secs(1);
        self.refuse_if(
            !quota_periods.contains(&settings.cpu_cfs_quota_period),
            "cpuCFSQuotaPeriod",
            "must be from 1ms to 1s",
        )
    }

    fn containers_and_images(&self) -> Result<(), Error> {
        let settings = self.settings;
        let restart_periods = Duration::from_secs(1)..=Duration::from_secs(300);
        self.refuse_if(
            !restart_periods.contains(&settings.crash_loop_back_off.max_container_restart_period),
            "crashLoopBackOff.maxContainerRestartPeriod",
            "must be from 1s to 5m",
        )?;
        self.refuse_if(
            settings.serialize_image_pulls && settings.max_parallel_image_pulls > Some(1),
            "maxParallelImagePulls",
            "can't be more than 1 while serializeImagePulls is true",
        )?;
        let low = settings.image_gc_low_threshold_percent;
        self.refuse_if(
            low >= settings.image_gc_high_threshold_percent,
            "imageGCHighThresholdPercent",
            &format!("must be more than imageGCLowThresholdPercent, which is {low}"),
        )?;
        let max_age = settings.image_maximum_gc_age;
        self.refuse_if(
            max_age.is_some_and(|age| age <= settings.image_minimum_gc_age),
            "imageMaximumGCAge",
            "must be more than imageMinimumGCAge",
        )
    }

    fn shutdown(&self) -> Result<(), Error> {
        let settings = self.settings;
        self.refuse_if(
            settings.shutdown_grace_period_critical_pods > settings.shutdown_grace_period,
            "shutdownGracePeriodCriticalPods",
            "must not be more than shutdownGracePeriod",
        )?;
        let by_priority = &settings.shutdown_grace_period_by_pod_priority;
        for period in by_priority {
            self.refuse_if(
                period.shutdown_grace_period_seconds > u32::MAX.into(),
                "shutdownGracePeriodByPodPriority",
                "shutdownGracePeriodSeconds must not be more than 4294967295",
            )?;
        }
        self.refuse_if(
            !by_priority.is_empty() && !settings.shutdown_grace_period.is_zero(),
            "shutdownGracePeriodByPodPriority",
            "can't be set together with shutdownGracePeriod",
        )
    }
}

fn fits_one_node(addresses: &[IpAddr]) -> bool {
    match addresses {
        [] | [_] => true,
        [a, b] => a.is_ipv4() != b.is_ipv4() && !a.is_unspecified() && !b.is_unspecified(),
        _ => false,
    }
}

/// Returns a warning for each setting that does less than in kubelet, or that leaves the node open.
pub(crate) fn warnings(from: &Layers, settings: &NodeSettings) -> Result<Vec<String>, Error> {
    let mut warnings = Vec::new();
    let mut warn = |key, message: &str| warnings.push(format!("{}: {message}", from.location(key)));
    for field in fields::IGNORED
        .iter()
        .filter(|field| from.is_changed(field))
    {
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
