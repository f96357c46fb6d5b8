//! Security contexts, as a container's processes meet them.

use super::support::*;
use crate::harness::*;

fn context(fields: Value) -> Value {
    json!({"securityContext": fields})
}

/// Runs each script in a container of one pod, under its own security context, and compares what it
/// prints.
#[track_caller]
fn assert_outputs(ns: &Namespace, pod: Value, cases: &[(Value, &str, &str)]) {
    let containers = cases
        .iter()
        .enumerate()
        .map(|(index, (fields, script, _))| {
            // The termination message carries the output into the status, which saves a kubectl
            // call.
            let script = format!("({script}) >/dev/termination-log 2>&1; true");
            let first = pod["spec"]["containers"][0].clone();
            first
                .with(container(&format!("c{index}"), &script))
                .with(context(fields.clone()))
        });
    let containers: Vec<_> = containers.collect();
    let name = pod.name().to_owned();
    ns.create([pod.spec(json!({"containers": containers}))]);
    let pod = ns.ended(&name);
    for (index, (fields, script, expected)) in cases.iter().enumerate() {
        let output = pod.container(&format!("c{index}"))["state"]["terminated"]["message"].text();
        assert_eq!(output.trim_end(), *expected, "{script} under {fields}");
    }
}

fn status_of(field: &str) -> String {
    format!("awk '/^{field}:/ {{print $2}}' /proc/self/status")
}

#[test]
fn users_and_groups_come_from_the_container_then_the_pod() {
    let ns = Namespace::shared();
    let ids = json!({
        "runAsUser": 1000,
        "runAsGroup": 2000,
        "supplementalGroups": [3000],
        "fsGroup": 4000,
    });
    let script = "echo $(id -u) $(id -G)";
    let cases = [
        (json!({}), script, "1000 2000 3000 4000"),
        (
            json!({"runAsUser": 1001, "runAsGroup": 2001}),
            script,
            "1001 2001 3000 4000",
        ),
    ];
    assert_outputs(&ns, one_shot("app", "").spec(context(ids)), &cases);
}

#[test]
fn fs_group_owns_the_volumes_but_not_the_hosts_files() {
    let ns = Namespace::shared();
    let host = HostDir::new(&ns);
    let script = "touch /work/new; stat -Lc '%a %u %g' /work /work/new /login/word /host; cat \
                  /login/word; echo
                  stat -Lc '%a %u %g' /var/run/secrets/kubernetes.io/serviceaccount/token";
    let pod = one_shot("app", script)
        .spec(context(json!({"runAsUser": 1000, "fsGroup": 4000})))
        .volume("work", json!({"emptyDir": {}}))
        .volume(
            "login",
            json!({"secret": {"secretName": "login", "defaultMode": 0o400}}),
        );
    ns.create([secret("login", json!({"word": "hush"})), host.mount(pod)]);
    let expected = [
        "2777 0 4000",
        "644 1000 4000",
        "440 0 4000",
        "777 0 0",
        "hush",
        "640 1000 4000",
    ];
    assert_lines(&ns.output("app"), &expected);
}

#[test]
fn run_as_non_root_checks_the_images_user() {
    let ns = Namespace::shared();
    let numeric = "plimsoll.local/numeric-user:1";
    let named = "plimsoll.local/named-user:1";
    ns.sandbox
        .load(&Image::new(numeric).config(json!({"User": "1234"})));
    ns.sandbox.load(
        &Image::new(named)
            .config(json!({"User": "app"}))
            .file("etc/passwd", "app:x:77:77::/:/bin/sh\n"),
    );
    let strict = |name, image| {
        one_shot(name, "id -u")
            .main(json!({"image": image}))
            .spec(context(json!({"runAsNonRoot": true})))
    };
    ns.create([
        strict("root", BUSYBOX),
        strict("zero", numeric).main(context(json!({"runAsUser": 0}))),
        strict("named", named),
        strict("numeric", numeric),
        strict("waived", named).main(context(json!({"runAsNonRoot": false}))),
    ]);
    for (name, words) in [
        ("root", "runAsNonRoot"),
        ("zero", "runAsUser"),
        ("named", "non-numeric"),
    ] {
        let pod = ns.wait(name, "the refusal", |pod| {
            pod.waiting("main") == "CreateContainerConfigError"
        });
        assert_contains(
            pod.container("main")["state"]["waiting"]["message"].text(),
            words,
        );
    }
    assert_eq!(ns.output("numeric"), "1234");
    assert_eq!(ns.output("waived"), "77");
}

#[test]
fn privileges_are_as_the_context_says() {
    let ns = Namespace::shared();
    let capabilities = status_of("CapEff");
    let no_new = status_of("NoNewPrivs");
    let mount = "mount -t tmpfs none /tmp 2>/dev/null && echo mounted || echo refused";
    let write = "touch /new 2>/dev/null && echo written || echo refused";
    let masks = "grep -Ec ' /proc/(sys [a-z]+ ro|keys )' /proc/mounts";
    let all = format!("{capabilities}; {no_new}; {mount}; {write}; {masks}");
    let privileged = format!("{mount}; {masks}");
    let cases = [
        (
            json!({}),
            all.as_str(),
            "00000000a80425fb\n0\nrefused\nwritten\n2",
        ),
        (
            json!({"capabilities": {"drop": ["ALL"], "add": ["NET_ADMIN"]}}),
            &capabilities,
            "0000000000001000",
        ),
        (json!({"allowPrivilegeEscalation": false}), &no_new, "1"),
        (json!({"readOnlyRootFilesystem": true}), write, "refused"),
        (json!({"privileged": true}), &privileged, "mounted\n0"),
    ];
    assert_outputs(&ns, one_shot("app", ""), &cases);
}

#[test]
fn seccomp_profiles_are_enforced() {
    let ns = Namespace::shared();
    let folder = ns.sandbox.folder.join("kubelet/seccomp");
    let rule = json!({"names": ["mkdir", "mkdirat"], "action": "SCMP_ACT_ERRNO"});
    std::fs::create_dir_all(&folder).unwrap();
    let profile = json!({"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [rule]});
    std::fs::write(folder.join("no-mkdir.json"), profile.to_string()).unwrap();

    // The test itself may run under filters, which the containers inherit.
    let inherited = ns.sandbox.sh(&status_of("Seccomp_filters"));
    let script = format!(
        "expr $({}) - {inherited}; mkdir /new 2>/dev/null || echo refused",
        status_of("Seccomp_filters")
    );
    let profile = |fields: Value| json!({"seccompProfile": fields});
    let cases = [
        (json!({}), script.as_str(), "1"),
        (profile(json!({"type": "Unconfined"})), &script, "0"),
        (
            profile(json!({"type": "Localhost", "localhostProfile": "no-mkdir.json"})),
            &script,
            "1\nrefused",
        ),
    ];
    assert_outputs(
        &ns,
        one_shot("app", "").spec(context(profile(json!({"type": "RuntimeDefault"})))),
        &cases,
    );
    assert_eq!(ns.output_of(one_shot("default", &script)), "0");
}

#[test]
fn selinux_and_apparmor_reach_the_runtime() {
    let ns = Namespace::shared();
    let level = |level: &str| json!({"seLinuxOptions": {"level": level}});
    let unconfined = json!({"appArmorProfile": {"type": "Unconfined"}});
    let pod = idle_pod("app").spec(context(level("s0:c1,c2").with(unconfined)));
    let pod = ns.run(pod.plus(container("own", IDLE).with(context(level("s0:c3,c4")))));
    let sent = |id: &str| cri_record(&ns, id)["Config"]["linux"]["security_context"].clone();
    assert_eq!(
        sent(&sandbox_id(&ns, &pod))["selinux_options"]["level"],
        "s0:c1,c2"
    );
    assert_eq!(
        sent(pod.container_id("own"))["selinux_options"]["level"],
        "s0:c3,c4"
    );
    let main = sent(pod.container_id("main"));
    assert_eq!(main["selinux_options"]["level"], "s0:c1,c2");
    assert_eq!(
        main["apparmor"]["profile_type"], 1,
        "CRI's number for Unconfined"
    );
}

#[test]
fn an_apparmor_profile_that_cannot_be_enforced_stops_the_pod() {
    let ns = Namespace::shared();
    let profile =
        json!({"appArmorProfile": {"type": "Localhost", "localhostProfile": "no-such-profile"}});
    let history = ns.history("app");
    ns.create([idle_pod("app").spec(context(profile))]);
    // A machine without AppArmor rejects the pod. On one with it, the runtime misses the profile.
    history.wait("the refusal", |pod| {
        let message = pod.container("main")["state"]["waiting"]["message"].text();
        pod["status"]["reason"] == "AppArmor" || message.to_lowercase().contains("apparmor")
    });
    assert!(
        history
            .versions()
            .iter()
            .all(|pod| pod.container_id("main").is_empty())
    );
}

#[test]
fn safe_sysctls_are_set_in_the_pod() {
    let ns = Namespace::shared();
    let sysctls = json!({"sysctls": [
        {"name": "kernel.shm_rmid_forced", "value": "1"},
        {"name": "net/ipv4/ip_unprivileged_port_start", "value": "81"},
    ]});
    let script = "sysctl -n kernel.shm_rmid_forced net.ipv4.ip_unprivileged_port_start";
    assert_lines(
        &ns.output_of(one_shot("app", script).spec(context(sysctls))),
        &["1", "81"],
    );
}

#[test]
fn namespaces_are_shared_only_on_request() {
    let ns = Namespace::shared();
    let script = "for kind in net ipc pid; do readlink /proc/self/ns/$kind; done";
    let pair = |name| idle_pod(name).plus(container("second", IDLE));
    ns.create([
        pair("own"),
        pair("shared").spec(json!({"shareProcessNamespace": true})),
        one_shot("host", script)
            .spec(json!({"hostNetwork": true, "hostIPC": true, "hostPID": true})),
    ]);
    let node = ns.sandbox.sh(script);
    assert_eq!(ns.output("host"), node);
    for (name, expected) in [("own", [true, true, false]), ("shared", [true, true, true])] {
        ns.ready(name);
        let first = ns.exec(name, script);
        let second = ns.exec(&format!("{name}/second"), script);
        assert!(
            first.lines().all(|line| !node.contains(line)),
            "{name}: {first}"
        );
        assert_eq!(
            first
                .lines()
                .map(|line| second.contains(line))
                .collect::<Vec<_>>(),
            expected,
            "{name}"
        );
    }
}
