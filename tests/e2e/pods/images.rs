//! Pulling images from a registry that asks for a password.

use base64::prelude::{BASE64_STANDARD, Engine};

use super::support::*;
use crate::harness::*;

/// A pod that prints the image's version.
fn pulling(name: &str, image: &str, policy: &str, secrets: &[&str]) -> Value {
    let secrets: Vec<_> = secrets.iter().map(|name| json!({"name": name})).collect();
    one_shot(name, "echo $VERSION")
        .main(json!({"image": image, "imagePullPolicy": policy}))
        .spec(json!({"imagePullSecrets": secrets}))
}

#[track_caller]
fn failed_pull(ns: &Namespace, pod: &str) -> Value {
    ns.wait(pod, "a failed pull", |pod| {
        matches!(pod.waiting("main"), "ErrImagePull" | "ImagePullBackOff")
    })
}

#[test]
fn a_pull_needs_the_right_secret() {
    let ns = Namespace::shared();
    let registry = Registry::start(&ns, 15001);
    registry.push("app:1", "one");
    let image = registry.image("app:1");
    let login = BASE64_STANDARD.encode(format!("{USER}:{PASSWORD}"));
    let old_format = |name, address: &str| {
        let config = json!({address: {"auth": login}}).to_string();
        secret(name, json!({".dockercfg": config})).with(json!({"type": "kubernetes.io/dockercfg"}))
    };
    ns.create([
        registry.secret("right", PASSWORD),
        registry.secret("wrong", "guess"),
        old_format("old", &format!("http://{}", registry.address)),
        old_format("elsewhere", "localhost:15009"),
        pulling("anonymous", &image, "Always", &[]),
        pulling("refused", &image, "Always", &["wrong", "elsewhere"]),
        pulling(
            "second-try",
            &image,
            "Always",
            &["absent", "wrong", "right"],
        ),
        pulling("old", &image, "Always", &["old"]),
    ]);
    assert_eq!([ns.output("second-try"), ns.output("old")], ["one", "one"]);
    ns.event("old", "Pulling", &format!("Pulling image \"{image}\""));
    ns.event(
        "old",
        "Pulled",
        &format!("Successfully pulled image \"{image}\""),
    );
    assert_contains(
        ns.pod("old").container("main")["imageID"].text(),
        &registry.image("app@sha256:"),
    );
    for name in ["anonymous", "refused"] {
        assert_eq!(failed_pull(&ns, name).phase(), "Pending");
        ns.event(name, "Failed", &format!("Failed to pull image \"{image}\""));
    }
    assert!(!ns.sandbox.log("node").contains(PASSWORD));
}

#[test]
fn the_policy_says_when_to_pull() {
    let ns = Namespace::shared();
    let registry = Registry::start(&ns, 15002);
    registry.push("app:1", "one");
    let image = registry.image("app:1");
    ns.create([
        registry.secret("login", PASSWORD),
        pulling("never", &image, "Never", &["login"]),
        pulling("invalid", "Not/A//Name", "IfNotPresent", &[]),
    ]);
    ns.wait("never", "the refusal", |pod| {
        pod.waiting("main") == "ErrImageNeverPull"
    });
    ns.wait("invalid", "the refusal", |pod| {
        pod.waiting("main") == "InvalidImageName"
    });
    assert_eq!(
        ns.output_of(pulling("absent", &image, "IfNotPresent", &["login"])),
        "one"
    );

    registry.push("app:1", "two");
    assert_eq!(
        ns.output_of(pulling("present", &image, "IfNotPresent", &["login"])),
        "one"
    );
    assert_eq!(
        ns.output_of(pulling("always", &image, "Always", &["login"])),
        "two"
    );
}

#[test]
fn a_failed_pull_is_tried_again_after_a_back_off() {
    let ns = Namespace::shared();
    let registry = Registry::start(&ns, 15003);
    let image = registry.image("late:1");
    ns.create([
        registry.secret("login", PASSWORD),
        pulling("app", &image, "IfNotPresent", &["login"]),
    ]);
    assert_contains(
        failed_pull(&ns, "app").container("main")["state"]["waiting"]["message"].text(),
        &image,
    );
    ns.event(
        "app",
        "BackOff",
        &format!("Back-off pulling image \"{image}\""),
    );
    registry.push("late:1", "one");
    assert_eq!(ns.output("app"), "one");
    let pod = ns.pod("app");
    let started = &pod.container("main")["state"]["terminated"]["startedAt"];
    assert!(seconds_between(&pod["metadata"]["creationTimestamp"], started) >= 10);
}

/// Parallel pulls are our default. For kubelet, the shared sandbox turns `serializeImagePulls` off.
#[test]
fn a_stalled_pull_holds_up_no_other() {
    let ns = Namespace::shared();
    let registry = Registry::start(&ns, 15004);
    registry.push("app:1", "one");
    let host = HostDir::new(&ns);
    let requests = host.path.join("requests");
    // This server reads requests and never answers.
    let _silent = Daemon::start(
        &ns,
        15005,
        &format!(
            "busybox nc -ll -p 15005 -e sh -c 'cat >>{}'",
            requests.display()
        ),
    );
    ns.create([
        registry.secret("login", PASSWORD),
        pulling("stalled", "localhost:15005/app:1", "Always", &[]),
    ]);
    eventually("the stalled request", || {
        requests.metadata().ok().filter(|file| file.len() > 0)
    });
    assert_eq!(
        ns.output_of(pulling(
            "quick",
            &registry.image("app:1"),
            "Always",
            &["login"]
        )),
        "one"
    );
    ns.wait("stalled", "its first status", |pod| {
        pod.waiting("main") == "ContainerCreating"
    });
    assert_eq!(ns.pod("stalled").waiting("main"), "ContainerCreating");
}
