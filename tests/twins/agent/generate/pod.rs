//! The pod's metadata, and the fields of its spec that aren't in a container or a volume.

use plimsoll_harness::{Manifest, NODE, ObjectExt, Value, json};
use plimsoll_twins::Dice;

use super::container::{self, Role};
use super::{Plan, flag, mostly, odd_text, security, several, sometimes, volumes};

pub fn pod(dice: &Dice) -> (Value, Plan) {
    let grace = dice.pick_json(json!([null, null, 0, 1, 2, 3, 5, 40]));
    let host_network = flag(dice, 7);
    let plan = Plan {
        volumes: volumes::volumes(dice),
        is_on_host_network: host_network == true,
        has_short_grace: grace.as_u64().is_some_and(|seconds| seconds <= 5),
        is_guaranteed: dice.one_in(8),
    };
    let init_containers = sometimes(dice, 3, || {
        several(dice, 3, |index| {
            let role = dice.pick(&[Role::Init, Role::Sidecar]);
            container::container(dice, &format!("init-{index}"), role, &plan)
        })
    });
    // The names aren't in the order of the alphabet, as the statuses are.
    let mut containers = vec![container::container(dice, "main", Role::Main, &plan)];
    for name in ["aide", "z-9"] {
        if dice.one_in(4) {
            containers.push(container::container(dice, name, Role::Regular, &plan));
        }
    }
    let host_pid = flag(dice, 12);
    let host_ipc = flag(dice, 12);
    let mut all_volumes = plan.volumes.clone();
    all_volumes.push(json!({"name": container::STATE, "emptyDir": {}}));
    let spec = json!({
        "initContainers": init_containers,
        "containers": containers,
        "volumes": all_volumes,
        "restartPolicy": dice.pick_json(json!([null, "Always", "OnFailure", "Never"])),
        "terminationGracePeriodSeconds": grace,
        "activeDeadlineSeconds": dice.maybe_one_of(12, json!([3600, 2147483647])),
        "hostNetwork": host_network,
        "hostPID": host_pid,
        "hostIPC": host_ipc,
        // With `false`, each agent would pick the pod's IDs at random.
        "hostUsers": dice.maybe(12, true),
        "shareProcessNamespace": if host_pid == true { Value::Null } else { flag(dice, 8) },
        "securityContext": sometimes(dice, 2, || {
            security::of_pod(dice, plan.is_on_host_network, host_ipc == true)
        }),
        "resources": if plan.is_guaranteed { Value::Null } else { resources(dice) },
        "enableServiceLinks": flag(dice, 4),
        "automountServiceAccountToken": dice.maybe_one_of(2, json!([false, false, true])),
        "imagePullSecrets": dice.maybe_one_of(4, json!([
            [{"name": "pull"}], [{"name": "absent"}, {"name": "pull"}], [{"name": "secret"}],
            [{"name": "old-pull"}, {"name": "pull"}], [{"name": ""}],
        ])),
        "readinessGates": dice.maybe_one_of(10, json!([
            [{"conditionType": "example.com/gate"}],
            [{"conditionType": "example.com/gate"}, {"conditionType": "other"}],
            [{"conditionType": "Initialized"}],
        ])),
    });
    let spec = [names(dice), placement(dice, &plan), classes(dice)]
        .into_iter()
        .fold(spec, Manifest::with);
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata(dice), "spec": spec});
    (pod, plan)
}

fn metadata(dice: &Dice) -> Value {
    let long = |tail: &str| format!("{}{tail}", "n".repeat(61));
    json!({
        "name": mostly(dice, json!(["pod"]), 4, json!([
            "0", "a.b-c", long("ab"), long("a-b"), long("a.b"), long("--b"), "l".repeat(190),
        ])),
        "labels": dice.maybe(2, json!({
            "app": dice.pick(&["web", "", "A_b.c-9"]),
            "example.com/tier": dice.maybe(2, "back"),
            "io.kubernetes.pod.name": dice.maybe(8, "posing"),
            "kubernetes.io/os": dice.maybe_one_of(12, json!(["linux", "linux", "windows"])),
        })),
        "annotations": dice.maybe(2, json!({
            "note": odd_text(dice),
            "Example.com/Other": dice.maybe(2, odd_text(dice)),
            "kubernetes.io/config.source": dice.maybe(12, "file"),
        })),
    })
}

/// The pod's own names, and how it looks up others.
fn names(dice: &Dice) -> Value {
    let policy = dice.maybe_one_of(
        3,
        json!(["ClusterFirst", "ClusterFirstWithHostNet", "Default", "None"]),
    );
    let many_domains: Vec<_> = (0..31).map(|index| format!("d{index}.example")).collect();
    let long_domains: Vec<_> = (0..16)
        .map(|at| format!("{0}.{0}.d{at}", "x".repeat(61)))
        .collect();
    // No pod looks a name up, so nothing is sent to these addresses.
    let servers = dice.pick_json(json!([
        ["192.0.2.53"],
        ["192.0.2.1", "2001:db8::53"],
        ["192.0.2.7", "192.0.2.8", "192.0.2.9"],
        ["192.0.2.7", "192.0.2.7"],
    ]));
    let needs_servers = policy == "None";
    let config = json!({
        "nameservers": dice.maybe(if needs_servers { 1 } else { 2 }, servers),
        "searches": dice.maybe_one_of(2, json!([
            ["example.com"], ["example.com.", "example.com", "cluster.local"], ["."], ["_a.b"],
            many_domains, long_domains,
        ])),
        "options": dice.maybe(2, several(dice, 3, |_| json!({
            "name": dice.pick(&["ndots", "edns0", "timeout", "single-request"]),
            "value": dice.maybe_one_of(2, json!(["2", "", "0"])),
        }))),
    });
    json!({
        "dnsPolicy": policy,
        "dnsConfig": dice.maybe(if needs_servers { 1 } else { 4 }, config),
        "hostname": dice.maybe_one_of(5, json!(["host", "0-0", "h".repeat(63)])),
        "subdomain": dice.maybe_one_of(5, json!(["sub", "sub", "s".repeat(63)])),
        "setHostnameAsFQDN": flag(dice, 6),
        "hostAliases": dice.maybe(6, several(dice, 3, |_| json!({
            "ip": dice.pick(&["192.0.2.77", "2001:db8::1", "127.0.0.1"]),
            "hostnames": dice.pick_json(json!([["one"], ["one", "two.example"], [], null])),
        }))),
    })
}

/// Where the pod may run. Most pods name their node, so that the agent has to check the rest.
fn placement(dice: &Dice, plan: &Plan) -> Value {
    // Only the scheduler waits until a claim that comes with the pod is bound.
    if dice.one_in(8) || plan.volumes.iter().any(|own| !own["ephemeral"].is_null()) {
        return json!({"schedulerName": dice.maybe(2, "default-scheduler")});
    }
    let requirement = || {
        mostly(
            dice,
            json!([
                {"key": "kubernetes.io/os", "operator": "In", "values": ["plan9", "linux"]},
                {"key": "absent", "operator": "NotIn", "values": ["x"]},
                {"key": "kubernetes.io/hostname", "operator": "Exists"},
                {"key": "absent", "operator": "DoesNotExist"},
            ]),
            6,
            json!([
                {"key": "kubernetes.io/os", "operator": "Gt", "values": ["1"]},
                {"key": "absent", "operator": "Exists"},
            ]),
        )
    };
    let term = |_| {
        json!({
            "matchExpressions": if dice.one_in(6) { Value::Null } else { json!([requirement()]) },
            "matchFields": dice.maybe(3, json!([{
                "key": "metadata.name",
                "operator": dice.pick(&["In", "In", "NotIn"]),
                "values": [NODE],
            }])),
        })
    };
    json!({
        "nodeName": NODE,
        "nodeSelector": dice.maybe(10, mostly(dice,
            json!([{"kubernetes.io/os": "linux"}, {}]), 4, json!([{"absent": ""}]))),
        "affinity": dice.maybe(10, json!({"nodeAffinity": {
            "requiredDuringSchedulingIgnoredDuringExecution": {
                "nodeSelectorTerms": several(dice, 2, term),
            },
        }})),
        "tolerations": dice.maybe_one_of(10, json!([
            [{"operator": "Exists"}],
            [{"key": "a", "value": "b", "effect": "NoExecute", "tolerationSeconds": 5}],
        ])),
    })
}

/// The fields that name other objects, with what the API server would copy from those.
fn classes(dice: &Dice) -> Value {
    let choices = [
        json!([
            {"priorityClassName": "system-node-critical"},
            {"priorityClassName": "system-cluster-critical"},
            {"priority": 0, "preemptionPolicy": "PreemptLowerPriority"},
        ]),
        json!([
            {"runtimeClassName": "alternate"},
            {"runtimeClassName": "heavy", "overhead": {"cpu": "10m", "memory": "8Mi"}},
            {"runtimeClassName": "heavy", "overhead": {"cpu": "10m", "memory": "8Mi"}},
            {"runtimeClassName": "unknown-handler"},
        ]),
        json!([{"serviceAccountName": "robot"}, {"serviceAccount": "robot"}]),
        json!([{"os": {"name": "linux"}}]),
    ];
    let chosen = choices.into_iter().filter(|_| dice.one_in(8));
    chosen.fold(json!({}), |all, own| all.with(dice.pick(own.items())))
}

/// Resources for the pod as a whole, which are above the sum of any containers' requests.
fn resources(dice: &Dice) -> Value {
    // Never empty: by the row EMPTY_POD_RESOURCES, such a pod's cgroup and all in it would differ.
    dice.maybe_one_of(7, json!([
        null,
        {"requests": {"memory": "1Gi"}},
        {"requests": {"cpu": "400m"}},
        {"requests": {"cpu": "400m"}, "limits": {"cpu": "2"}},
        {"limits": {"memory": "1Gi"}},
        {"requests": {"cpu": "400m", "memory": "600Mi"}, "limits": {"memory": "1Gi"}},
        {"requests": {"cpu": "0.5", "memory": "1Gi"}, "limits": {"cpu": "0.5", "memory": "1Gi"}},
    ]))
}
