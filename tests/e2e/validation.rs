//! Proof that the API server validates our parts' writes strictly in these tests, and that the
//! harness would notice a refusal.

mod ours {
    use crate::harness::validation::{MISSPELT_ON_PURPOSE, WriteChecker, is_refused_write};
    use crate::harness::*;

    fn template(app: &str) -> Value {
        json!({"metadata": {"labels": {"app": app}}, "spec": idle_pod(app)["spec"]})
    }

    /// The audit log's entries for the creates, updates and patches of our parts in a namespace.
    fn writes_of_our_parts(ns: &Namespace) -> Vec<Value> {
        let is_wanted = |entry: &Value| {
            // The tests use our client too, but as an administrator.
            let groups = entry["user"]["groups"].items();
            entry["userAgent"].text().starts_with("plimsoll/")
                && !groups.contains(&json!("system:masters"))
                && ["create", "update", "patch"].contains(&entry["verb"].text())
        };
        let log = ns.sandbox.log("audit");
        log.lines()
            .filter(|line| line.contains(&ns.name))
            .filter_map(|line| serde_json::from_str(line).ok())
            .filter(is_wanted)
            .collect()
    }

    #[test]
    fn every_write_of_the_agent_the_scheduler_and_the_controllers_is_strict() {
        let ns = Namespace::shared();
        let spec =
            json!({"selector": {"matchLabels": {"app": "web"}}, "template": template("web")});
        let deployment = object("Deployment", "web").with(json!({"apiVersion": "apps/v1"}));
        ns.create([deployment.spec(spec)]);
        ns.kubectl(&["rollout", "status", "deployment/web"]);

        let writers = [
            "system:node:node0",
            "system:kube-scheduler",
            "system:serviceaccount:kube-system:deployment-controller",
        ];
        let writes = eventually("writes by all three parts", || {
            let writes = writes_of_our_parts(&ns);
            let has_written = |user| writes.iter().any(|it| it["user"]["username"] == user);
            writers.into_iter().all(has_written).then_some(writes)
        });
        for write in writes {
            assert!(
                write["requestURI"]
                    .text()
                    .contains("fieldValidation=Strict"),
                "{write}"
            );
        }
    }

    /// The API server doesn't check a DeploymentConfig's template, and the controllers copy it.
    #[test]
    fn a_misspelt_field_is_refused_and_the_harness_finds_that_in_the_log() {
        let ns = Namespace::shared();
        let template = template("web").spec(json!({MISSPELT_ON_PURPOSE: true}));
        let config =
            object("DeploymentConfig", "web").with(json!({"apiVersion": "apps.openshift.io/v1"}));
        ns.create([config.spec(json!({"replicas": 1, "template": template}))]);
        let refusal = eventually("the refusal in the log", || {
            let log = ns.sandbox.log("controllers");
            let is_own = |line: &&str| line.contains(MISSPELT_ON_PURPOSE) && is_refused_write(line);
            log.lines().find(is_own).map(str::to_owned)
        });
        assert_eq!(
            ns.sandbox
                .api
                .list(&ns.path("replicationcontrollers"))
                .len(),
            0
        );
        ns.kubectl(&["delete", "deploymentconfig/web"]);

        // The same line about any other field fails a test.
        let logs = tempfile::tempdir().unwrap();
        let line = refusal.replace(MISSPELT_ON_PURPOSE, "misspelt") + "\n";
        std::fs::create_dir(logs.path().join("node1")).unwrap();
        std::fs::write(logs.path().join("node1/controllers.log"), line).unwrap();
        let checker = WriteChecker::new(logs.path().into());
        assert!(std::panic::catch_unwind(|| checker.assert_none_refused()).is_err());
    }
}
