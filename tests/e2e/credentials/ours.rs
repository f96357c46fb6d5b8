//! What only our agent does with credentials.

use super::{certificates::with_certificates, node::*, signer::Signer};
use crate::{harness::*, pods::support::*};

pub fn a_provider_that_fails_is_named_and_never_quoted(node: &Node) {
    node.use_agent(Agent::Ours);
    let logged_before = node.sandbox.log("node").len();
    let pod = |name| {
        let image = node.registry.image(&format!("{name}/app:1"));
        as_builder(pulling(name, &image, "Always"))
    };
    node.ns.create([pod("broken"), pod("echo")]);
    let reason = "FailedToRetrieveImageCredentials";
    node.ns
        .event("broken", reason, "broken failed: its program ended");
    node.ns
        .event("echo", reason, "it gave the pod's token as a password");
    node.assert_refused("broken");
    node.assert_refused("echo");
    let events = node.sandbox.api.get(&node.ns.path("events"));
    let said = format!("{events}{}", &node.sandbox.log("node")[logged_before..]);
    let token = &node.requests("echo")[0]["serviceAccountToken"];
    assert!(!said.contains(PASSWORD) && !said.contains(token.text()));
}

/// kubelet waits for ten minutes or more.
pub fn a_deleted_request_is_made_again(node: &Node) {
    node.use_agent(Agent::Ours);
    let signer = Signer::new(node.ns);
    node.ns
        .create([with_certificates("persists", &["ED25519"])]);
    signer.delete(&signer.wait("persists", 1)[0]);
    signer.issue(&signer.wait("persists", 1)[0]);
    node.ns.ready("persists");
}

/// No signer answers the request that the agent makes after its restart.
pub fn a_volume_stays_current_while_its_signer_is_away(node: &Node) {
    node.use_agent(Agent::Ours);
    let signer = Signer::new(node.ns);
    let mut pod = with_certificates("patient", &["ED25519"]);
    let labels = json!({"path": "labels", "fieldRef": {"fieldPath": "metadata.labels"}});
    let sources = pod["spec"]["volumes"][0]["projected"]["sources"].as_array_mut();
    sources
        .unwrap()
        .push(json!({"downwardAPI": {"items": [labels]}}));
    node.ns.create([pod]);
    let issued = signer.issue(&signer.wait("patient", 1)[0]);
    node.ns.ready("patient");

    node.sandbox.switch_agent(Agent::Ours);
    node.ns.kubectl(&["label", "pod/patient", "after=restart"]);
    node.ns.until("patient", "grep restart /certs/labels");
    assert_eq!(
        node.ns.exec("patient", "cat /certs/ED25519.crt"),
        issued.trim_end()
    );
}

pub fn a_pod_keeps_its_image_while_the_api_server_is_away(node: &Node) {
    node.use_agent(Agent::Ours);
    let image = node.push("account/lasting");
    let pod = idle_pod("lasting").main(json!({"image": image, "imagePullPolicy": "IfNotPresent"}));
    // With no volume, the pod has no directory yet when its image is pulled.
    let pod = pod.spec(json!({"automountServiceAccountToken": false}));
    let pod = node.ns.run(as_builder(pod));
    let pid = node.sandbox.container_pid(pod.container_id("main"));
    node.sandbox.kill("apiserver");
    node.sandbox.sh(&format!("kill -9 {pid}"));
    let second_log = format!("/var/log/pods/*_{}/main/1.log", pod.uid());
    node.sandbox
        .sh(&format!("until test -e {second_log}; do sleep 0.1; done"));
    node.sandbox.start("apiserver");
}

/// Each pod after the first has a Secret of its own, so only the hash of the login can match.
pub fn either_agent_honours_the_records_of_the_other(node: &Node) {
    let login = json!({"username": USER, "password": PASSWORD, "email": "<é&\"@example.com>"});
    let config = json!({"auths": {&node.registry.address: login}}).to_string();
    let with_own_secret = |pod: Value| {
        let name = pod.name().to_owned();
        let secret = secret(&name, json!({".dockerconfigjson": config}));
        let secret = secret.with(json!({"type": "kubernetes.io/dockerconfigjson"}));
        [secret, with_secret(pod, &name)]
    };
    for (name, first, second) in [
        ("ours", Agent::Ours, Agent::Kubelet),
        ("kubelets", Agent::Kubelet, Agent::Ours),
    ] {
        let image = node.push(name);
        let of_account = node.push(&format!("account/{name}"));
        let [heir, rival, builder, next_builder] =
            ["heir", "rival", "builder", "next-builder"].map(|role| format!("{name}-{role}"));
        node.use_agent(first);
        node.ns
            .create(with_own_secret(pulling(name, &image, "Always")));
        node.ns
            .create([as_builder(pulling(&builder, &of_account, "Always"))]);
        node.assert_runs(name);
        node.assert_runs(&builder);
        node.record(&image);
        node.use_agent(second);
        node.ns
            .create(with_own_secret(pulling(&heir, &image, "Never")));
        node.ns.create([
            as_builder(pulling(&next_builder, &of_account, "Never")),
            pulling(&rival, &image, "Never"),
        ]);
        node.assert_runs(&heir);
        node.assert_runs(&next_builder);
        node.assert_refused(&rival);
    }
}

/// kubelet collects images only every five minutes.
pub fn a_record_goes_with_its_image(node: &Node) {
    node.use_agent(Agent::Ours);
    let ages = json!({"imageMinimumGCAge": "1s", "imageMaximumGCAge": "2s"});
    node.sandbox.reconfigure_agent(ages);
    let [kept, collected] = ["kept", "collected"].map(|name| {
        let image = node.push(name);
        node.ns
            .create([with_secret(pulling(name, &image, "Always"), "login")]);
        node.assert_runs(name);
        node.sandbox.path(&node.record(&image))
    });
    node.ns.delete("collected");
    eventually("the record's removal", || {
        (!collected.exists()).then_some(())
    });
    assert!(kept.exists());
}
