//! OpenShift's DeploymentConfig.

use super::support::*;
use crate::harness::*;

pub fn a_deployment_config_rolls_scales_and_falls_back(sandbox: &Sandbox) {
    let ns = &sandbox.namespace();
    let api = &sandbox.api;
    let configs = ns.collection("apps.openshift.io", "deploymentconfigs");
    let change = |spec: Value| {
        ns.kubectl(&[
            "patch",
            "dc/web",
            "--type=merge",
            "-p",
            &json!({"spec": spec}).to_string(),
        ])
    };
    let reaches = |version: u32, reason: &str| {
        api.wait(&configs, "web", reason, |it| {
            it["status"]["latestVersion"] == version
                && it.condition("Progressing")["reason"] == reason
        })
    };
    let runs = |count, name: &str| {
        assert!(
            settled(ns, count)
                .iter()
                .all(|pod| pod["metadata"]["labels"]["deployment"] == name)
        )
    };
    let revision =
        |text: &str| json!({"template": {"metadata": {"annotations": {"revision": text}}}});
    let spec = json!({"replicas": 2, "template": template("web")});
    ns.create([object("DeploymentConfig", "web")
        .with(json!({"apiVersion": "apps.openshift.io/v1", "spec": spec}))]);
    reaches(1, "NewReplicationControllerAvailable");
    ns.kubectl(&["scale", "dc/web", "--replicas=4"]);
    runs(4, "web-1");
    for (version, strategy) in [(2, "Rolling"), (3, "Recreate")] {
        change(revision(strategy).with(json!({"strategy": {"type": strategy}})));
        assert!(reaches(version, "NewReplicationControllerAvailable").is("Available"));
        runs(4, &format!("web-{version}"));
    }
    change(
        unplaced()
            .with(json!({"strategy": {"type": "Rolling", "rollingParams": {"timeoutSeconds": 2}}})),
    );
    reaches(4, "ProgressDeadlineExceeded");
    runs(4, "web-3");
    let failed = api.get(&ns.path("replicationcontrollers/web-4"));
    assert_eq!(
        failed["metadata"]["annotations"]["openshift.io/deployment.phase"],
        "Failed"
    );

    for (fields, words) in [
        (
            json!({"triggers": [{"type": "ImageChange"}]}),
            "The ImageChange trigger is not supported.",
        ),
        (
            json!({"triggers": null, "strategy": {"type": "Custom"}}),
            "The Custom strategy is not supported, so nothing",
        ),
        (
            json!({"strategy": {"type": "Rolling", "rollingParams": {"pre": {}}}}),
            "spec.strategy.rollingParams.pre is not supported",
        ),
    ] {
        change(
            revision("refused")
                .with(fields.clone())
                .with(json!({"triggers": fields["triggers"]})),
        );
        let refused = api.wait(&configs, "web", words, |it| {
            it.condition("Supported")["message"].text().contains(words)
        });
        assert_eq!(refused["status"]["latestVersion"], 4);
    }
}
