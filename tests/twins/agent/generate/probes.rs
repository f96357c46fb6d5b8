//! Probes and hooks. They go to the container itself, or to the test's server on the node.

use plimsoll_harness::{Manifest, NODE_IP, Value, json};
use plimsoll_twins::Dice;

use super::container::first_time;
use super::{Plan, sometimes};
use crate::case::{PLAY, PORT};
use crate::web;

/// Nothing listens here.
const CLOSED_PORT: u16 = 1;

/// `serves` says whether the container answers HTTP on the play's port.
pub fn probes_and_hooks(dice: &Dice, name: &str, serves: bool, plan: &Plan) -> Value {
    let handler = || match dice.between(1..=8) {
        1..=2 => erring(dice),
        3 => failing(dice, name),
        _ => passing(dice, name, serves),
    };
    let mut fields = json!({
        "readinessProbe": sometimes(dice, 4, || {
            let handler = if dice.one_in(3) { failing(dice, name) } else { handler() };
            let threshold = json!({"successThreshold": dice.maybe_one_of(3, json!([1, 2]))});
            timing(dice).with(threshold).with(handler)
        }),
        "livenessProbe": sometimes(dice, 7, || fatal_timing(dice).with(handler())),
        "startupProbe": sometimes(dice, 8, || fatal_timing(dice).with(handler())),
        "lifecycle": sometimes(dice, 4, || json!({
            "postStart": sometimes(dice, 2, || hook(dice, name)),
            "preStop": sometimes(dice, 2, || match dice.between(1..=6) {
                1 => exec("echo no; exit 1"),
                2 => json!({"tcpSocket": {"host": NODE_IP, "port": CLOSED_PORT}}),
                3 if plan.has_short_grace => exec("sleep 99"),
                _ => hook(dice, name),
            }),
        })),
    });
    // At most one thing has the container killed, and only once.
    let fails_once = exec(&format!("! {}", first_time(&format!("{name}-check"))));
    let fatal = fails_once.clone().with(json!({
        "initialDelaySeconds": 1, "periodSeconds": 2, "timeoutSeconds": 30, "failureThreshold": 1,
        "terminationGracePeriodSeconds": dice.maybe_one_of(2, json!([1, 4])),
    }));
    match dice.between(1..=40) {
        1..=2 => fields["livenessProbe"] = fatal,
        3 => fields["startupProbe"] = fatal,
        4 => fields["lifecycle"] = json!({"postStart": fails_once}),
        // A handler that can't be a hook counts as a failed one, at every start.
        5 if dice.one_in(3) && plan.has_short_grace => {
            let handler = json!({"tcpSocket": {"host": NODE_IP, "port": CLOSED_PORT}});
            fields["lifecycle"] = json!({"postStart": handler});
        }
        _ => {}
    }
    fields
}

/// The timeout is long, so that a busy machine fails no probe.
fn timing(dice: &Dice) -> Value {
    json!({
        "initialDelaySeconds": dice.maybe_one_of(2, json!([0, 1])),
        "periodSeconds": 2,
        "timeoutSeconds": 30,
        "failureThreshold": dice.maybe_one_of(2, json!([1, 2])),
    })
}

/// For a probe whose failures would have the container killed, if a play lasted long enough.
fn fatal_timing(dice: &Dice) -> Value {
    timing(dice).with(json!({
        "failureThreshold": 1000,
        "successThreshold": dice.maybe(4, 1),
        "terminationGracePeriodSeconds": dice.maybe(4, 1),
    }))
}

fn exec(script: &str) -> Value {
    json!({"exec": {"command": ["sh", "-c", script]}})
}

fn passing(dice: &Dice, name: &str, serves: bool) -> Value {
    match dice.between(1..=6) {
        1 if serves => json!({"tcpSocket": {"port": PORT}}),
        2 if serves => json!({"httpGet": {"port": PORT, "path": "etc/hostname"}}),
        3 => json!({"tcpSocket": {"host": NODE_IP, "port": web::PORT}}),
        4 => json!({"exec": {"command": ["true", "$(A)", "$$(B)", "$(text)"]}}),
        _ => request(dice, name, &["200", "204", "304", "moved", "elsewhere"]),
    }
}

fn failing(dice: &Dice, name: &str) -> Value {
    match dice.between(1..=8) {
        1 => exec("echo out; echo err >&2; exit 2"),
        2 => json!({"exec": {"command": ["sleep", "9"]}, "timeoutSeconds": 1}),
        3 => json!({"tcpSocket": {"port": dice.pick_json(json!([CLOSED_PORT, "port-0"]))}}),
        4 => json!({"httpGet": {"port": CLOSED_PORT, "scheme": dice.maybe(2, "HTTPS")}}),
        5 => json!({"grpc": {"port": CLOSED_PORT, "service": "some"}, "timeoutSeconds": 1}),
        _ => request(dice, name, &["404", "500", "loop"]),
    }
}

/// A probe that can't be made. With a threshold of one, taking that for a failure shows at once.
fn erring(dice: &Dice) -> Value {
    let handler = dice.pick_json(json!([
        {"exec": {"command": ["/absent"]}},
        {"tcpSocket": {"port": "absent"}},
        {"httpGet": {"port": "absent"}},
    ]));
    handler.with(json!({"failureThreshold": 1}))
}

fn hook(dice: &Dice, name: &str) -> Value {
    match dice.between(1..=3) {
        1 => json!({"exec": {"command": ["true", "$(A)"]}}),
        2 => json!({"sleep": {"seconds": 0}}),
        _ => request(dice, name, &["200", "500", "moved"]),
    }
}

/// A request to the test's server, for one of these [`web`] answers.
fn request(dice: &Dice, name: &str, answers: &[&str]) -> Value {
    let start = dice.pick(&["/", "/", ""]);
    let end = dice.pick(&[
        "", "", "?a=b&c", "/a b", "/%2F%41", "/é?é", "#part", "/../x//",
    ]);
    json!({"httpGet": {
        "host": NODE_IP,
        "port": web::PORT,
        "path": format!("{start}{PLAY}/{name}/{}{end}", dice.pick(answers)),
        "scheme": dice.maybe(4, "HTTP"),
        "httpHeaders": dice.maybe_one_of(2, json!([
            [{"name": "X-One", "value": "1"}, {"name": "x-one", "value": "2"}],
            [{"name": "Host", "value": "example.com"}],
            [{"name": "User-Agent", "value": "mine"}, {"name": "Accept", "value": ""}],
            [{"name": "user-agent", "value": ""}, {"name": "accept", "value": "text/plain"}],
            [{"name": "Authorization", "value": " Bearer é "}],
        ])),
    }})
}
