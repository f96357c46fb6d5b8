//! The default StorageClass, as a Helm chart and an ephemeral volume use it.

use crate::harness::*;

const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/controllers/chart");

/// Runs `remove`, and waits until the claim's volume and its folder are gone.
fn is_reclaimed_by(ns: &Namespace, claim: &str, remove: impl FnOnce()) {
    let name = ns
        .sandbox
        .api
        .get(&ns.path(&format!("persistentvolumeclaims/{claim}")))["spec"]["volumeName"]
        .text()
        .to_owned();
    let folder = ns.sandbox.folder.join("volumes").join(&name);
    assert!(folder.is_dir());
    remove();
    ns.sandbox
        .api
        .history_of("/api/v1/persistentvolumes", &name)
        .wait_all("the volume to go", <[Value]>::is_empty);
    assert!(!folder.exists());
    ns.sandbox
        .wait_node("the request to be taken back", |node| {
            !node["metadata"]["annotations"].to_string().contains(&name)
        });
}

mod ours {
    use super::*;

    #[test]
    fn helm_installs_upgrades_rolls_back_and_removes_a_chart_with_a_volume() {
        let ns = Namespace::shared();
        let home = tempfile::tempdir().unwrap();
        let helm = |args: &[&str]| {
            let mut helm = ns.sandbox.client_command("helm");
            helm.env("HOME", home.path());
            helm.args(args)
                .args(["--namespace", &ns.name, "--wait"])
                .run()
                .success();
        };
        let serves = |diary: &str| {
            ns.until(
                "notes-0",
                &format!("wget -qO- http://notes/diary | tr '\\n' ' ' | grep -x '{diary} '"),
            )
        };
        helm(&["install", "notes", CHART, "--set", "word=one"]);
        serves("one");
        helm(&["upgrade", "notes", CHART, "--set", "word=two"]);
        serves("one two");
        helm(&["rollback", "notes", "1"]);
        serves("one two one");
        ns.event("notes-hook", "Completed", "Job completed");
        // The claim outlasts its deletion for as long as the pod does.
        ns.kubectl(&["delete", "pvc/data-notes-0", "--wait=false"]);
        serves("one two one");
        is_reclaimed_by(&ns, "data-notes-0", || helm(&["uninstall", "notes"]));
        ns.gone("notes-0");
    }

    #[test]
    fn an_ephemeral_volume_goes_with_its_pod() {
        let ns = Namespace::shared();
        let claim = json!({
            "accessModes": ["ReadWriteOnce"],
            "resources": {"requests": {"storage": "1Mi"}},
        });
        ns.run(idle_pod("user").volume(
            "scratch",
            json!({"ephemeral": {"volumeClaimTemplate": {"spec": claim}}}),
        ));
        ns.exec("user", "touch /scratch/file");
        is_reclaimed_by(&ns, "user-scratch", || ns.delete("user"));
    }
}
