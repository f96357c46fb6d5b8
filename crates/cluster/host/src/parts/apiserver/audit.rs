//! A bounded audit log of who wrote what, without the objects themselves.

use std::path::Path;

use serde_json::{Value, json};

use super::Setup;

const FILE_MEGABYTES: u32 = 32;
const OLDER_FILES: u32 = 3;

pub fn log_writes(setup: &mut Setup, log: &Path) {
    let has_policy = setup.given.has("audit-policy-file");
    if !has_policy {
        setup.use_file("audit-policy-file", "audit-policy.yaml", policy());
    }
    // Our bounds would delete the older files of a user's own log. And a policy that was written
    // for a webhook may record Secrets, which must not land on this disk unasked.
    if setup.given.has("audit-log-path")
        || has_policy && setup.given.has("audit-webhook-config-file")
    {
        return;
    }
    setup.defaults.extend([
        format!("--audit-log-path={}", log.display()),
        format!("--audit-log-maxsize={FILE_MEGABYTES}"),
        format!("--audit-log-maxbackup={OLDER_FILES}"),
    ]);
}

/// The first rule that matches a request decides, and one that matches none isn't logged.
fn policy() -> Value {
    let leases = json!([{"group": "coordination.k8s.io", "resources": ["leases"]}]);
    let leaders = [
        "system:apiserver",
        "system:kube-controller-manager",
        "system:kube-scheduler",
    ];
    let reviews = json!([{"group": "authentication.k8s.io"}, {"group": "authorization.k8s.io"}]);
    let streams =
        json!([{"group": "", "resources": ["pods/exec", "pods/attach", "pods/portforward"]}]);
    // A caller who fails to authenticate is in neither group, and so can't push the real entries
    // out of the log.
    let admitted = ["system:authenticated", "system:unauthenticated"];
    let writes = ["create", "update", "patch", "delete", "deletecollection"];
    json!({
        "apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitStages": ["RequestReceived"],
        "rules": [
            // Heartbeats would be most of an idle cluster's log.
            {"level": "None", "verbs": ["update", "patch"], "resources": leases, "users": leaders},
            {"level": "None", "verbs": ["update", "patch"], "resources": leases, "userGroups": ["system:nodes"]},
            // These are questions, though their verb is `create`.
            {"level": "None", "resources": reviews},
            {"level": "Metadata", "userGroups": admitted, "verbs": writes},
            // Over a WebSocket their verb is `get`.
            {"level": "Metadata", "userGroups": admitted, "resources": streams},
        ],
    })
}
