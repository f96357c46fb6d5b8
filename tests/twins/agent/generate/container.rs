//! A container: its image, what it runs, its ports and its resources.

use plimsoll_harness::{BUSYBOX, IDLE, Manifest, ObjectExt, Value, json};
use plimsoll_twins::Dice;

use super::{Plan, environment, flag, mostly, probes, security, several, sometimes, volumes};
use crate::case::{PORT, name_of};
use crate::images;

/// The name of a volume in which containers and probes note that they have failed once.
pub const STATE: &str = "state";

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Init,
    Sidecar,
    /// The first regular container, which alone may listen on the play's port.
    Main,
    Regular,
    Ephemeral,
}

pub fn container(dice: &Dice, name: &str, role: Role, plan: &Plan) -> Value {
    let mut container = json!({
        "name": name,
        "workingDir": dice.maybe_one_of(8, json!(["/tmp", "/new/folder", "/", "/bin/../tmp/"])),
        "env": sometimes(dice, 2, || environment::variables(dice)),
        "envFrom": sometimes(dice, 4, || environment::sources(dice)),
        "securityContext": sometimes(dice, 3, || security::of_container(dice)),
        "terminationMessagePath":
            dice.maybe_one_of(6, json!(["/tmp/said", "/tmp/said", "said", "/dev/../tmp//said"])),
        "terminationMessagePolicy": dice.maybe_one_of(3, json!(["File", "FallbackToLogsOnError"])),
        "stdin": flag(dice, 10),
        "stdinOnce": flag(dice, 10),
        "tty": flag(dice, 10),
        "restartPolicy": (role == Role::Sidecar).then_some("Always"),
    });
    container["volumeMounts"] = volumes::mounts(dice, role, &container, plan);
    if role != Role::Ephemeral {
        container["resources"] = resources(dice, plan);
        container["ports"] = sometimes(dice, 4, || ports(dice, name, plan));
    }
    if role != Role::Ephemeral && role != Role::Init {
        let policy = |resource| json!({"resourceName": resource, "restartPolicy": "NotRequired"});
        container["resizePolicy"] = dice.maybe(8, json!([policy("cpu"), policy("memory")]));
    }
    let process = process(dice, &container, role, plan);
    let mut container = container.with(image(dice)).with(process);
    if [
        &container["command"],
        &container["livenessProbe"],
        &container["lifecycle"],
    ]
    .iter()
    .any(|part| part.to_string().contains("/state/"))
    {
        let mut mounts = container["volumeMounts"].items().to_vec();
        mounts.push(json!({"name": STATE, "mountPath": "/state"}));
        container["volumeMounts"] = mounts.into();
    }
    container
}

/// A script that succeeds the first time that it runs in the pod, and never again.
pub fn first_time(name: &str) -> String {
    format!("mkdir /state/{name} 2>/dev/null")
}

fn image(dice: &Dice) -> Value {
    if dice.one_in(25) {
        return json!({
            "image": dice.pick(&images::UNAVAILABLE),
            "imagePullPolicy": dice.maybe_one_of(2, json!(["Always", "IfNotPresent", "Never"])),
        });
    }
    if dice.one_in(16) {
        return json!({"image": images::IN_REGISTRY, "imagePullPolicy": "Always"});
    }
    json!({
        "image": mostly(dice, json!([BUSYBOX]), 3, json!(images::WITH_USERS)),
        "imagePullPolicy": dice.maybe_one_of(4, json!(["IfNotPresent", "Never"])),
    })
}

/// What the container runs. Only one that keeps running gets probes and hooks.
fn process(dice: &Dice, container: &Value, role: Role, plan: &Plan) -> Value {
    let name = name_of(container);
    let file = container["terminationMessagePath"].as_str();
    let file = format!("/{}", file.unwrap_or("dev/termination-log"));
    let say = dice.pick(&[
        "true".into(),
        "echo to the log".into(),
        "seq 200".into(),
        "seq 1000 | xargs".into(),
        format!("echo last words >{file}"),
        format!("seq 2000 >{file}"),
        format!("printf 'bytes \\377\\376 \\303' >{file}"),
    ]);
    let script = |script: String| {
        json!({
            "command": ["sh", "-c", script],
            "args": sometimes(dice, 4, || several(dice, 3, |_| environment::template(dice))),
        })
    };
    let end = if role == Role::Init { "exit 0" } else { IDLE };
    // Without a probe, it would be up to chance whether a sidecar that exits counts as started.
    let started_after = |seconds: u32| {
        json!({"startupProbe": (role == Role::Sidecar).then(|| json!({
            "exec": {"command": ["true"]}, "initialDelaySeconds": seconds, "periodSeconds": 2,
            "timeoutSeconds": 30,
        }))})
    };
    match dice.between(1..=40) {
        1..=2 => script(format!("{say}; exit 0")).with(started_after(3600)),
        3..=4 => {
            script(format!("{say}; exit {}", dice.pick(&[1, 137, 255]))).with(started_after(3600))
        }
        5..=6 => script(format!(
            "{} && {{ {say}; exit 3; }}; {end}",
            first_time(name)
        ))
        .with(started_after(3)),
        7 => json!({"command": [dice.pick(&["/absent", "$(ABSENT)", "/tmp"])]}),
        8..=9 if role != Role::Sidecar => {
            let choices = &images::SELF_STARTING[usize::from(!plan.has_short_grace)..];
            let args = dice.maybe(3, json!([environment::template(dice)]));
            json!({"image": dice.pick(choices), "imagePullPolicy": "IfNotPresent", "args": args})
        }
        10 if role == Role::Init => script(IDLE.into()),
        _ if role == Role::Init => script(format!("{say}; exit 0")),
        roll => {
            let idle = match roll {
                11..=13 if plan.has_short_grace => "trap '' TERM; sleep 99999 & wait".into(),
                14..=17 => {
                    format!("stop() {{ {say}; exit 7; }}; trap stop TERM; sleep 99999 & wait")
                }
                _ => IDLE.to_owned(),
            };
            if role == Role::Ephemeral {
                return script(idle);
            }
            let serves = role == Role::Main && dice.one_in(3);
            let server = if serves {
                format!("httpd -p {PORT} -h /; ")
            } else {
                String::new()
            };
            script(server + &idle).with(probes::probes_and_hooks(dice, name, serves, plan))
        }
    }
}

fn ports(dice: &Dice, name: &str, plan: &Plan) -> Value {
    // No two containers may ask for one port of the node.
    let takes_host_port = name == "main" && (plan.is_on_host_network || dice.one_in(2));
    if takes_host_port {
        let port = |protocol: Value| {
            json!({
                "containerPort": if plan.is_on_host_network { json!(PORT) } else { json!(8080) },
                "hostPort": PORT,
                "hostIP": dice.maybe_one_of(2, json!(["127.0.0.1", "0.0.0.0", "192.0.2.1"])),
                "protocol": protocol,
            })
        };
        return json!([
            port(dice.maybe(2, "TCP")),
            dice.maybe(3, port(json!("UDP")))
        ]);
    }
    if plan.is_on_host_network {
        return Value::Null;
    }
    if name == "init-0" && dice.one_in(3) {
        return json!([{"containerPort": 8081, "hostPort": PORT, "hostIP": "127.0.0.2"}]);
    }
    several(dice, 3, |index| {
        json!({
            "name": dice.maybe(2, format!("port-{index}")),
            "containerPort": dice.pick(&[80, 80, 65535]),
            "protocol": dice.maybe_one_of(2, json!(["TCP", "UDP", "SCTP"])),

            "hostIP": dice.maybe(8, "127.0.0.1"),
            "hostPort": dice.maybe(8, 0),
        })
    })
}

fn resources(dice: &Dice, plan: &Plan) -> Value {
    if plan.is_guaranteed {
        return json!({"limits": {
            "cpu": dice.pick(&["100m", "0.1234"]),
            "memory": dice.pick(&["64Mi", "50000001"]),
        }});
    }
    let cpu_request = dice.maybe_one_of(2, json!(["1m", "10m", "0.0155", "0", "50m"]));
    let cpu_limits = match cpu_request.is_null() {
        true => json!(["150m", "0"]),
        false => json!(["200m", "1", "1500m", "64"]),
    };
    let resources = json!({
        "requests": {
            "cpu": cpu_request,
            "memory": dice.maybe_one_of(2, json!(["1", "32Mi", "0", "40M", "1500m", "6e7"])),
            "ephemeral-storage": dice.maybe(6, "1Mi"),
        },
        "limits": {
            "cpu": dice.maybe_one_of(2, cpu_limits),
            "memory": dice.maybe_one_of(2, json!(["64Mi", "100M", "70000001", "0.125Gi"])),
            "ephemeral-storage": dice.maybe(6, "1Gi"),
            "hugepages-2Mi": if cpu_request.is_null() { Value::Null } else { dice.maybe(12, "0") },
        },
    });
    dice.maybe(2, resources)
}
