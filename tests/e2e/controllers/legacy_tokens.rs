//! The cleaner of the token Secrets that Kubernetes once made for each service account.

use super::support::*;
use crate::harness::*;

const TRACKING: &str = "/api/v1/namespaces/kube-system/configmaps/\
                        kube-apiserver-legacy-service-account-token-tracking";
const LAST_USED: &str = "kubernetes.io/legacy-token-last-used";
const INVALID_SINCE: &str = "kubernetes.io/legacy-token-invalid-since";
const LONG_AGO: &str = "2020-01-01";

pub fn only_generated_tokens_that_nothing_uses_are_retired(sandbox: &Sandbox) {
    let ns = sandbox.namespace();
    let api = &sandbox.api;
    let soon = "2999-01-01";
    let tokens = [
        ("unused", json!({LAST_USED: LONG_AGO})),
        ("invalid", json!({INVALID_SINCE: LONG_AGO})),
        ("used", json!({INVALID_SINCE: LONG_AGO, LAST_USED: soon})),
        ("odd", json!({INVALID_SINCE: LONG_AGO, LAST_USED: "once"})),
        ("just-invalid", json!({INVALID_SINCE: soon})),
        ("mounted", json!({INVALID_SINCE: LONG_AGO})),
        ("in-env", json!({INVALID_SINCE: LONG_AGO})),
        ("by-a-user", json!({INVALID_SINCE: LONG_AGO})),
    ];
    let generated = tokens.iter().filter(|(name, _)| *name != "by-a-user");
    let generated = Vec::from_iter(generated.map(|(name, _)| json!({"name": name})));
    let account = object("ServiceAccount", "robot").with(json!({"secrets": generated}));
    api.post(&ns.path("serviceaccounts"), &account);
    let pod = idle_pod("user")
        .volume("token", json!({"secret": {"secretName": "mounted"}}))
        .main(json!({"envFrom": [{"secretRef": {"name": "in-env"}}]}));
    api.post(&ns.path("pods"), &pod);
    let mut created = jiff::Timestamp::MIN;
    for (name, labels) in &tokens {
        let annotations = json!({"kubernetes.io/service-account.name": "robot"});
        let secret = object("Secret", name)
            .metadata(json!({"labels": labels, "annotations": annotations}))
            .with(json!({"type": "kubernetes.io/service-account-token"}));
        created = api.post(&ns.path("secrets"), &secret)["metadata"]["creationTimestamp"].time();
    }
    api.patch(TRACKING, &json!({"data": {"since": LONG_AGO}}));
    eventually("the tokens to be older than the period", || {
        (jiff::Timestamp::now().duration_since(created).as_secs() >= 2).then_some(())
    });

    let secrets = api.history(&ns.path("secrets"));
    restart_same_controllers(
        sandbox,
        &["--legacy-service-account-token-clean-up-period=1s"],
    );
    let is_labelled = |it: &Value| it["metadata"]["labels"][INVALID_SINCE].is_string();
    secrets.wait_all("one token to be labelled, and one to go", |all| {
        all.iter()
            .all(|it| is_labelled(it) && it.name() != "invalid")
    });

    let left = api.list(&ns.path("secrets"));
    assert_eq!(left.len(), tokens.len() - 1);
    for secret in left {
        let labels = &secret["metadata"]["labels"];
        if secret.name() == "unused" {
            let day_of_creation = created.strftime("%Y-%m-%d").to_string();
            assert!(*labels[INVALID_SINCE].text() >= *day_of_creation);
        } else {
            assert!(
                tokens.contains(&(secret.name(), labels.clone())),
                "{secret}"
            );
        }
    }
}
