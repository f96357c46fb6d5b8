//! Tests of loading settings from real files and command lines.

use std::fs;
use std::time::Duration;

use clap::{Args, Command, FromArgMatches};

use super::*;

const HEAD: &str = "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n";

pub fn parse(line: &str) -> Result<KubeletFlags, clap::Error> {
    let words = ["node", "--hostname-override=node0"]
        .into_iter()
        .chain(line.split_whitespace());
    KubeletFlags::from_arg_matches(
        &KubeletFlags::augment_args(Command::new("node")).try_get_matches_from(words)?,
    )
}

/// Writes these files into a temporary folder and loads them. In the command line, `@` stands for
/// that folder. Its path is removed from errors and warnings, which the tests compare as text.
fn load_from(files: &[(&str, &str)], line: &str) -> Result<LoadedSettings, String> {
    let folder = tempfile::tempdir().unwrap();
    for (name, body) in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, format!("{HEAD}{body}")).unwrap();
    }
    let prefix = format!("{}/", folder.path().display());
    let mut loaded = load(&parse(&line.replace('@', &prefix)).unwrap())
        .map_err(|e| e.to_string().replace(&prefix, ""))?;
    for warning in &mut loaded.warnings {
        *warning = warning.replace(&prefix, "");
    }
    Ok(loaded)
}

pub fn with_file(body: &str, line: &str) -> Result<LoadedSettings, String> {
    load_from(&[("k.yaml", body)], &format!("--config @k.yaml {line}"))
}

#[test]
fn a_negative_log_size_turns_rotation_off() {
    let size = |text| {
        let loaded = with_file(&format!("containerLogMaxSize: \"{text}\""), "");
        loaded.map(|loaded| loaded.settings.container_log_max_size)
    };
    assert_eq!(size("1Ki"), Ok(Some(1024)));
    assert_eq!(size("-1"), Ok(None));
    assert!(size("0").unwrap_err().contains("must not be 0"));
}

#[test]
fn the_table_is_sound() {
    KubeletFlags::augment_args(Command::new("node")).debug_assert();
    for field in fields::all() {
        assert!(
            std::ptr::eq(fields::find(field.key()).unwrap(), field),
            "{} is there twice",
            field.key()
        );
        assert!(
            field.default.is_empty() || field.kind.parse(&[field.default]).is_ok(),
            "{}",
            field.key()
        );
    }
}

#[test]
fn the_manual_names_every_setting() {
    let manual = include_str!("../../../../docs/node-config.md");
    for field in fields::all() {
        let name = if field.name.is_empty() {
            format!("`--{}`", field.flag)
        } else {
            format!("`{}`", field.name)
        };
        assert!(manual.contains(&name), "{name}");
    }
}

#[test]
fn the_node_is_closed_unless_flags_open_it() {
    use AuthorizationMode::{AlwaysAllow, Webhook};
    // Gives whether anonymous callers and tokens are accepted, the authorization mode, and the
    // read-only port.
    let access = |loaded: LoadedSettings| {
        let NodeSettings {
            authentication: who,
            authorization,
            read_only_port,
            ..
        } = loaded.settings;
        (
            who.anonymous.enabled,
            who.webhook.enabled,
            authorization.mode,
            read_only_port,
        )
    };
    let flags = |line| load_from(&[("d/a.conf", "maxPods: 1")], line).unwrap();
    assert_eq!(
        access(with_file("", "").unwrap()),
        (false, true, Webhook, None)
    );
    assert_eq!(
        access(flags("--kubeconfig k")),
        (false, true, Webhook, None)
    );
    assert_eq!(
        access(flags("--kubeconfig k --config-dir @d")),
        (false, true, Webhook, None)
    );
    assert_eq!(access(flags("")), (false, false, AlwaysAllow, None));
    assert_eq!(
        access(flags("--kubeconfig k --authorization-mode AlwaysAllow")),
        (false, false, AlwaysAllow, None)
    );
    assert!(flags("").settings.eviction_hard.is_empty());

    let open = flags(
        "--kubeconfig k --anonymous-auth --authorization-mode AlwaysAllow --read-only-port 10255",
    );
    assert!(
        matches!(&open.warnings[..], [only] if only.contains("anyone who reaches port 10250")),
        "{open:?}"
    );
    assert_eq!(access(open), (true, false, AlwaysAllow, Some(10255)));
    assert!(
        matches!(&flags("--kubeconfig k").warnings[..], [only] if only.contains("--client-ca-file"))
    );
    assert_eq!(
        flags("--kubeconfig k --client-ca-file ca").warnings,
        [""; 0]
    );
}

#[test]
fn the_last_use_of_a_flag_wins_unless_kubelet_adds_them_up() {
    let line = "--node-ip 10.0.0.1 --node-ip 10.0.0.2,fd00::2 --max-pods 1 --max-pods 2 \
                --root-dir /a --root_dir /b --seccomp-default --seccomp-default=false \
                --cluster-dns 10.0.0.3 --cluster-dns 10.0.0.4";
    let settings = with_file("", line).unwrap().settings;
    assert_eq!(
        format!("{:?} {:?}", settings.node_ips, settings.cluster_dns),
        "[10.0.0.2, fd00::2] [10.0.0.3, 10.0.0.4]"
    );
    assert_eq!(
        (
            settings.max_pods,
            settings.root_dir.to_str(),
            settings.seccomp_default
        ),
        (2, Some("/b"), false)
    );
    assert!(
        with_file("", "--node-ip 10.0.0.1 --node-ip=")
            .unwrap()
            .settings
            .node_ips
            .is_empty()
    );
}

#[test]
fn the_zeros_that_kubeadm_writes_mean_the_defaults() {
    let zeros = "
authentication: {anonymous: {enabled: false}, webhook: {cacheTTL: 0s, enabled: true}}
authorization: {mode: Webhook, webhook: {cacheAuthorizedTTL: 0s, cacheUnauthorizedTTL: 0s}}
containerRuntimeEndpoint: ''
cpuManagerReconcilePeriod: 0s
crashLoopBackOff: {}
evictionPressureTransitionPeriod: 0s
fileCheckFrequency: 0s
httpCheckFrequency: 0s
imageMaximumGCAge: 0s
imageMinimumGCAge: 0s
logging: {flushFrequency: 0, options: {json: {infoBufferSize: '0'}, text: {infoBufferSize: '0'}}, \
                 verbosity: 0}
memorySwap: {}
nodeStatusReportFrequency: 0s
nodeStatusUpdateFrequency: 0s
runtimeRequestTimeout: 0s
shutdownGracePeriod: 0s
streamingConnectionIdleTimeout: 0s
syncFrequency: 0s
volumeStatsAggPeriod: 0s";
    let loaded = with_file(zeros, "--pod-infra-container-image=pause:1").unwrap();
    assert_eq!(loaded.warnings, [""; 0]);
    assert_eq!(
        loaded.settings.configz(),
        with_file("", "").unwrap().settings.configz()
    );
    assert_eq!(
        loaded.settings.runtime_request_timeout,
        Duration::from_secs(120)
    );
}

#[test]
fn some_zeros_are_meant() {
    let body = "healthzPort: 0\nresolvConf: ''\noomScoreAdj: 0\nevictionHard: \
                {}\nenforceNodeAllocatable: []\nmaxPods: 0";
    let settings = with_file(body, "").unwrap().settings;
    assert_eq!(
        (
            settings.healthz_port,
            settings.resolv_conf,
            settings.oom_score_adj,
            settings.max_pods
        ),
        (None, None, 0, 110)
    );
    assert!(settings.eviction_hard.is_empty() && !settings.enforce_node_allocatable);
}

#[test]
fn the_log_format_comes_from_the_file_or_the_flag() {
    use plimsoll_base::logging::Format;
    let format = |body, line| with_file(body, line).map(|loaded| loaded.settings.log_format);
    assert_eq!(format("logging: {format: ''}", ""), Ok(Format::Text));
    assert_eq!(format("logging: {format: json}", ""), Ok(Format::Json));
    assert_eq!(format("", "--logging-format=json"), Ok(Format::Json));
    assert_eq!(
        format("", "--logging-format=xml").unwrap_err().to_string(),
        "--logging-format: unsupported log format \"xml\": use text or json"
    );
}

#[test]
fn flags_are_spelled_as_in_go() {
    for line in ["-v=2", "-v 2", "--v=2", "--v 2", "-v2", "-v=9 -v=2"] {
        assert_eq!(with_file("", line).unwrap().settings.verbosity, 2, "{line}");
    }
    let line = "--fail_swap_on=false --seccomp-default --oom-score-adj -500 --hostname-override \
                Edge-1 --cluster-domain= --cluster-dns 10.0.0.1,10.0.0.2 --cluster-dns=fd00::1 \
                --node-labels a=1 --node-labels node.kubernetes.io/b= --eviction-hard \
                memory.available<1Ki,nodefs.available<2.5%,pid.available<0% \
                --register-with-taints z:NoExecute --register-with-taints \
                a=b:NoSchedule,c:NoExecute";
    let settings = with_file(
        "clusterDNS: [10.9.9.9]\nclusterDomain: x\nfailSwapOn: true",
        line,
    )
    .unwrap()
    .settings;
    assert!(
        !settings.fail_swap_on && settings.seccomp_default && settings.cluster_domain.is_empty()
    );
    assert_eq!(
        (
            settings.oom_score_adj,
            &*settings.node_name,
            settings.cluster_dns.len(),
            settings.node_labels.len()
        ),
        (-500, "edge-1", 3, 2)
    );
    assert_eq!(
        settings
            .eviction_hard
            .values()
            .map(|threshold| threshold.of(1000))
            .collect::<Vec<_>>(),
        [1024, 25]
    );
    assert_eq!(
        settings
            .register_with_taints
            .iter()
            .map(|t| t.value.as_deref())
            .collect::<Vec<_>>(),
        [Some("b"), None]
    );
    assert_eq!(
        parse("--max-pod=1").unwrap_err().kind(),
        clap::error::ErrorKind::UnknownArgument
    );
}

#[test]
fn drop_ins_merge_in_order_between_the_file_and_the_flags() {
    let files = [
        (
            "k.yaml",
            "maxPods: 1\nport: 1\npodsPerCore: 1\nstaticPodPath: pods\nkubeReserved: {cpu: 1, \
             memory: 1Gi}",
        ),
        (
            "d/10.conf",
            "maxPods: 2\nport: 2\nkubeReserved: {memory: null, pid: '9'}\nclusterDNS: [10.0.0.1]",
        ),
        (
            "d/20/a.conf",
            "maxPods: 3\npodsPerCore: null\nclusterDNS: [10.0.0.2]\nplimsoll: {offlineCache: true}",
        ),
        ("d/30.conf", "evictionHard: {memory.available: 1Gi}"),
        ("d/40.conf.bak", "maxPods: 4"),
    ];
    let LoadedSettings { settings, warnings } =
        load_from(&files, "--config @k.yaml --config-dir @d --port 5").unwrap();
    assert_eq!(
        (
            settings.max_pods,
            settings.port,
            settings.pods_per_core,
            settings.offline_cache
        ),
        (3, 5, None, true)
    );
    assert_eq!(
        settings.kube_reserved.keys().collect::<Vec<_>>(),
        ["cpu", "pid"]
    );
    assert_eq!(
        settings.cluster_dns,
        [std::net::IpAddr::from([10, 0, 0, 2])]
    );
    assert_eq!(
        (
            settings.eviction_hard.len(),
            settings.eviction_hard["memory.available"].of(0)
        ),
        (5, 1 << 30)
    );
    assert_eq!(
        settings
            .static_pod_path
            .unwrap()
            .parent()
            .unwrap()
            .parent()
            .unwrap(),
        std::env::temp_dir()
    );
    assert_eq!(
        warnings,
        ["d/40.conf.bak: skipped, since a drop-in's name must end in .conf"]
    );
}

#[test]
fn some_defaults_follow_other_fields() {
    let body = "nodeStatusUpdateFrequency: 4s\ncontainerRuntimeEndpoint: unix:///x\nevictionHard: \
                {pid.available: 1%}";
    let settings = with_file(body, "").unwrap().settings;
    assert_eq!(
        (
            settings.node_status_report_frequency.as_secs(),
            &*settings.image_service_endpoint
        ),
        (4, "unix:///x")
    );
    assert_eq!(settings.eviction_hard.len(), 1);
    let merged = with_file(&format!("{body}\nmergeDefaultEvictionSettings: true"), "")
        .unwrap()
        .settings;
    assert_eq!(merged.eviction_hard.len(), 6);
}

#[test]
fn eviction_is_set_by_signal() {
    let line = "--eviction-soft memory.available<1Ki --eviction-soft-grace-period \
                memory.available=1m30s --eviction-minimum-reclaim \
                nodefs.available=5%,memory.available=0 --eviction-max-pod-grace-period=-1";
    let LoadedSettings { settings, warnings } =
        with_file("evictionPressureTransitionPeriod: 0s", line).unwrap();
    assert_eq!(settings.eviction_soft["memory.available"].of(0), 1024);
    assert_eq!(
        settings.eviction_soft_grace_period["memory.available"].as_secs(),
        90
    );
    assert_eq!(
        settings.eviction_minimum_reclaim["nodefs.available"].of(1000),
        50
    );
    assert_eq!(
        (
            settings.eviction_max_pod_grace_period,
            settings.eviction_pressure_transition_period.as_secs()
        ),
        (None, 300)
    );
    assert!(settings.local_storage_capacity_isolation && warnings.is_empty());

    for (body, words) in [
        (
            "evictionSoft: {pid.available: 5%}",
            "evictionSoft: pid.available needs an entry in evictionSoftGracePeriod",
        ),
        (
            "evictionSoftGracePeriod: {pid.available: -1s}",
            "evictionSoftGracePeriod.pid.available: -1s is negative",
        ),
        (
            "evictionMinimumReclaim: {memory: 1Mi}",
            "\"memory\" is not one of memory.available",
        ),
    ] {
        let error = with_file(body, "").unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
}

#[test]
fn what_has_no_effect_gets_one_warning() {
    let body = "failCgroupV1: true\nhairpinMode: none\nmaxpods: 5\nlogging: {colour: \
                1}\nhttpCheckFrequency: 20000ms";
    let loaded = with_file(
        body,
        "--hairpin-mode hairpin-veth --lock-file=a --lock-file=b",
    )
    .unwrap();
    let expected = [
        "k.yaml:5: maxpods: unknown field, ignored (did you mean maxPods?)",
        "k.yaml:6: logging.colour: unknown field, ignored",
        "k.yaml:3: failCgroupV1: has no effect in Plimsoll",
        "--hairpin-mode: has no effect in Plimsoll",
        "--lock-file: has no effect in Plimsoll",
    ];
    assert_eq!(loaded.warnings, expected);
    assert!(!loaded.settings.configz().contains("failCgroupV1"));
}

#[test]
fn the_pinning_policy_reads_the_same_from_a_file_and_from_flags() {
    let body = "cpuManagerPolicy: static\nreservedSystemCPUs: 0\ncpuManagerPolicyOptions: \
                {full-pcpus-only: 'true'}\nreservedMemory: [{numaNode: 0, limits: {memory: 1Gi}}, \
                {numaNode: 1, limits: {hugepages-2Mi: 2097152}}]";
    let flags = "--cpu-manager-policy static --reserved-cpus 0 --cpu-manager-policy-options \
                 full-pcpus-only=true --reserved-memory 0:memory=1Gi --reserved-memory \
                 1:hugepages-2Mi=2Mi";
    let policy = with_file(body, "").unwrap().settings.pinning;
    assert_eq!(policy, with_file("", flags).unwrap().settings.pinning);
    assert!(policy.static_cpus && policy.full_pcpus_only && policy.reserved_cpus.contains(0));
    assert_eq!(policy.reserved_memory[&1]["hugepages-2Mi"], 2 << 20);
}

#[test]
fn a_bad_field_is_named_with_its_line() {
    for (body, start) in [
        (
            "port: 70000",
            "k.yaml:3: port: 70000 is not a whole number from 1 to 65535",
        ),
        (
            "reservedSystemCPUs: 3-1",
            "k.yaml:3: reservedSystemCPUs: \"3-1\" is not a number or a rising range",
        ),
        (
            "reservedMemory: [{limits: {cpu: 1}}]",
            "k.yaml:3: reservedMemory: \"cpu\" is not memory",
        ),
        (
            "syncFrequency: 30",
            "k.yaml:3: syncFrequency: expected a duration with a unit",
        ),
        (
            "syncFrequency: -1s",
            "k.yaml:3: syncFrequency: must not be negative",
        ),
        (
            "clusterDNS:\n- 10.0.0.1\n- dns",
            "k.yaml:5: clusterDNS[1]: \"dns\" is not an IP address",
        ),
        (
            "evictionHard:\n  memory.available: 1GB",
            "k.yaml:4: evictionHard.memory.available: \"1GB\" is not a quantity",
        ),
        (
            "authentication:\n  anonymous: false",
            "k.yaml:4: authentication.anonymous: expected a map, found false",
        ),
        (
            "registerWithTaints:\n- {key: a, effect: Never}",
            "k.yaml:4: registerWithTaints[0]: \"Never\" is not one of",
        ),
        (
            "allowedUnsafeSysctls: ['kernel.*']",
            "k.yaml:3: allowedUnsafeSysctls[0]: \"kernel.*\" is not a namespaced",
        ),
        (
            "shutdownGracePeriodByPodPriority: [{shutdownGracePeriodSeconds: 9223372036854775807}]",
            "k.yaml:3: shutdownGracePeriodByPodPriority: shutdownGracePeriodSeconds must not be \
             more than",
        ),
        (
            "shutdownGracePeriodCriticalPods: 1s",
            "k.yaml:3: shutdownGracePeriodCriticalPods: must not be more than",
        ),
        (
            "imagePullCredentialsVerificationPolicy: Always",
            "k.yaml:3: imagePullCredentialsVerificationPolicy: \"Always\" is not one of",
        ),
        (
            "preloadedImagesVerificationAllowlist: [r.example/app]",
            "k.yaml:3: preloadedImagesVerificationAllowlist: needs imagePull",
        ),
    ] {
        let error = with_file(body, "").unwrap_err();
        assert!(error.starts_with(start), "{error}");
    }
    assert!(
        load_from(&[], "--config @none")
            .unwrap_err()
            .starts_with("none: No such file")
    );
    assert_eq!(
        load_from(&[], "--config /dev/zero").unwrap_err(),
        "/dev/zero: not a regular file"
    );
}

#[test]
fn a_bad_flag_is_named() {
    for line in [
        "--node-labels=node-role.kubernetes.io/master=",
        "--node-labels=a",
        "--node-ip=10.0.0.1,10.0.0.2",
        "--hostname-override=a_b",
        "--anonymous-auth=maybe",
        "--authorization-mode=",
        "--sync-frequency=0",
        "--kube-api-qps=1e-19",
        "--kube-reserved=gpu=1",
        "--tls-cert-file=a",
        "--cgroups-per-qos=false",
        "--image-credential-provider-config=a",
        "--image-credential-provider-bin-dir=a",
    ] {
        let error = with_file("", line).unwrap_err();
        assert!(
            error.starts_with(&format!("{}: ", line.split_once('=').unwrap().0)),
            "{line}: {error}"
        );
    }
}
