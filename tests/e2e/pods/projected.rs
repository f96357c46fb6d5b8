//! Volumes whose files come from the API: configMap, secret, downwardAPI and projected.

use std::time::{Duration, Instant};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};

use super::support::*;
use crate::harness::*;

fn field(path: &str, field: &str) -> Value {
    json!({"path": path, "fieldRef": {"fieldPath": field}})
}

#[test]
fn files_have_the_given_contents_paths_and_modes() {
    let ns = Namespace::shared();
    let limit = json!({"containerName": "main", "resource": "limits.memory", "divisor": "1Mi"});
    let about = [
        field("name", "metadata.name"),
        field("labels", "metadata.labels"),
        json!({"path": "mib", "resourceFieldRef": limit}),
    ];
    let picked = json!({
        "name": "settings",
        "items": [{"key": "colour", "path": "deep/er/hue", "mode": 0o600}],
    });
    let sources = json!([
        {"configMap": picked},
        {"secret": {"name": "login"}},
        {"secret": {"name": "absent", "optional": true}},
        {"downwardAPI": {"items": [field("namespace", "metadata.namespace")]}},
    ]);
    let pod = idle_pod("app")
        .metadata(json!({"labels": {"tier": "web"}}))
        .main(resources(["", ""], ["", "64Mi"]))
        .volume("settings", json!({"configMap": {"name": "settings"}}))
        .volume("picked", json!({"configMap": picked}))
        .volume(
            "login",
            json!({"secret": {"secretName": "login", "defaultMode": 0o440}}),
        )
        .volume("about", json!({"downwardAPI": {"items": about}}))
        .volume(
            "all",
            json!({"projected": {"sources": sources, "defaultMode": 0o444}}),
        );
    let settings = config_map("settings", json!({"colour": "red"}))
        .with(json!({"binaryData": {"raw": "AP8K"}}));
    ns.create([settings, secret("login", json!({"word": "hush"})), pod]);
    ns.ready("app");

    let files =
        "/settings/colour /picked/*/*/* /login/* /about/* /all/deep/er/* /all/word /all/namespace";
    let listing = ns.exec(
        "app",
        &format!("for file in {files}; do echo $file $(stat -Lc %a $file) $(cat $file); done"),
    );
    let expected = [
        "/settings/colour 644 red",
        "/picked/deep/er/hue 600 red",
        "/login/word 440 hush",
        "/about/labels 644 app=\"app\" tier=\"web\"",
        "/about/mib 644 64",
        "/about/name 644 app",
        "/all/deep/er/hue 600 red",
        "/all/word 444 hush",
        &format!("/all/namespace 444 {}", ns.name),
    ];
    assert_lines(&listing, &expected);
    let script = "xxd -p /settings/raw; ls /picked; readlink /settings/colour; stat -fc %T /login \
                  /all
                  for volume in settings login about all; do touch /$volume/new 2>/dev/null || \
                  echo refused; done | uniq";
    assert_lines(
        &ns.exec("app", script),
        &[
            "00ff0a",
            "deep",
            "..data/colour",
            "tmpfs",
            "tmpfs",
            "refused",
        ],
    );
}

#[test]
fn files_follow_their_objects() {
    let ns = Namespace::shared();
    let pod = idle_pod("app")
        .volume("settings", json!({"configMap": {"name": "settings"}}))
        .volume(
            "login",
            json!({"projected": {"sources": [{"secret": {"name": "login"}}]}}),
        )
        .volume(
            "late",
            json!({"secret": {"secretName": "late", "optional": true}}),
        )
        .volume(
            "about",
            json!({"downwardAPI": {"items": [field("tier", "metadata.labels['tier']")]}}),
        );
    ns.create([
        config_map("settings", json!({"colour": "red", "old": "x"})),
        secret("login", json!({"word": "a"})),
        pod,
    ]);
    let before = ns.ready("app");
    assert_eq!(
        ns.exec("app", "echo $(ls /settings) / $(ls /late)"),
        "colour old /"
    );

    ns.patch(
        "configmap/settings",
        json!({"data": {"colour": "blue", "old": null, "new": "fresh"}}),
    );
    ns.patch("secret/login", json!({"stringData": {"word": "b"}}));
    ns.create([secret("late", json!({"word": "here"}))]);
    ns.kubectl(&["label", "pod/app", "tier=web"]);
    let contents = "cat /settings/colour /settings/new /login/word /late/word /about/tier";
    ns.until(
        "app",
        &format!("[ \"$({contents} 2>/dev/null)\" = bluefreshbhereweb ] && [ ! -L /settings/old ]"),
    );
    assert_eq!(
        ns.pod("app").container_id("main"),
        before.container_id("main")
    );
}

#[test]
fn a_pod_waits_for_a_missing_object() {
    let ns = Namespace::shared();
    ns.create([one_shot("app", "cat /settings/colour")
        .volume("settings", json!({"configMap": {"name": "settings"}}))]);
    ns.event("app", "FailedMount", "\"settings\" not found");
    assert_eq!(
        ns.wait("app", "a status", |pod| pod.waiting("main")
            == "ContainerCreating")
            .phase(),
        "Pending"
    );
    ns.create([config_map("settings", json!({"colour": "red"}))]);
    assert_eq!(ns.output("app"), "red");
}

/// The user that the API server finds in a token, when it reviews the token for these audiences.
#[track_caller]
fn review(ns: &Namespace, token: &str, audiences: &[&str]) -> Value {
    let review = json!({"spec": {"token": token, "audiences": audiences}});
    ns.sandbox
        .api
        .post("/apis/authentication.k8s.io/v1/tokenreviews", &review)["status"]["user"]
        .clone()
}

#[test]
fn the_default_token_is_bound_to_the_pod() {
    let ns = Namespace::shared();
    let script = "cd /var/run/secrets/kubernetes.io/serviceaccount; cat token; echo; cat \
                  namespace; echo; head -1 ca.crt";
    let pod = ns.run(idle_pod("app"));
    let output = ns.exec("app", script);
    let lines: Vec<_> = output.lines().collect();
    assert_eq!(lines[1..], [&ns.name, "-----BEGIN CERTIFICATE-----"]);
    let user = review(&ns, lines[0], &[]);
    assert_eq!(
        user["username"],
        format!("system:serviceaccount:{}:default", ns.name)
    );
    assert_eq!(
        user["extra"]["authentication.kubernetes.io/pod-uid"],
        json!([pod.uid()])
    );
}

#[test]
fn a_token_is_replaced_when_it_is_lost_or_old() {
    let ns = Namespace::shared();
    let source = json!({
        "serviceAccountToken": {"path": "token", "audience": "vault", "expirationSeconds": 600},
    });
    let start = Instant::now();
    let pod = ns.run(idle_pod("app").volume("vault", json!({"projected": {"sources": [source]}})));
    let file = format!(
        "/var/lib/kubelet/pods/{}/volumes/kubernetes.io~projected/vault/token",
        pod.uid()
    );
    let file = ns.sandbox.path(&file);
    let other_than = |old: &str| {
        std::fs::read_to_string(&file)
            .ok()
            .filter(|token| token != old)
    };
    let assert_valid = |token: &str| {
        assert!(
            review(&ns, token, &["vault"])["username"].is_string(),
            "{token}"
        );
        assert!(
            review(&ns, token, &[])["username"].is_null(),
            "it is for one audience"
        );
    };
    let first = ns.exec("app", "cat /vault/token");
    assert_valid(&first);
    let mut parts: Vec<_> = first.split('.').map(str::to_owned).collect();
    let claims: Value =
        serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(&parts[1]).unwrap()).unwrap();
    assert_eq!(
        claims["exp"].as_i64().unwrap() - claims["iat"].as_i64().unwrap(),
        600
    );

    if long() {
        // The API gives no shorter life than ten minutes. A token is renewed at 80% of it, less
        // some jitter.
        let left = Duration::from_secs(600).saturating_sub(start.elapsed());
        assert_valid(&eventually_within(left, "a new token", || {
            other_than(&first)
        }));
        assert!(
            start.elapsed().as_secs() >= 460,
            "renewed after {:?}",
            start.elapsed()
        );
    }

    parts[1] = BASE64_URL_SAFE_NO_PAD.encode(
        claims
            .with(json!({"iat": 1000, "nbf": 1000, "exp": 1600}))
            .to_string(),
    );
    let expired = parts.join(".");
    std::fs::write(&file, &expired).unwrap();
    ns.kubectl(&["label", "pod/app", "look=again"]);
    assert_valid(&eventually("the expired token's successor", || {
        other_than(&expired)
    }));

    std::fs::remove_file(file.with_file_name("..data/token")).unwrap();
    ns.kubectl(&["label", "pod/app", "look-once=more"]);
    assert_valid(&ns.until("app", "cat /vault/token"));
}
