//! An audit log of limited size. It records who wrote what, without the objects themselves.

use std::path::Path;

use serde_json::{Value, json};

use super::Setup;

const FILE_MEGABYTES: u32 = 32;
const OLDER_FILES: u32 = 3;

/// Adds our policy and our log file, where the user gives none.
pub fn log_writes(setup: &mut Setup, log: &Path) {
    let has_policy = setup.given.has("audit-policy-file");
    if !has_policy {
        setup.use_file("audit-policy-file", "audit-policy.yaml", policy());
    }
    // Our limits would delete the older files of the user's own log. And a policy that was written
    // for a webhook may record Secrets, which must not reach this disk unless the user asks.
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
    let renewals = ["update", "patch"];
    json!({
        "apiVersion": "audit.k8s.io/v1",
        "kind": "Policy",
        "omitStages": ["RequestReceived"],
        "rules": [
            // Lease renewals would be most of an idle cluster's log.
            {"level": "None", "verbs": renewals, "resources": leases, "users": leaders},
            {
                "level": "None",
                "verbs": renewals,
                "resources": leases,
                "userGroups": ["system:nodes"],
            },
            // Reviews change nothing, although their verb is `create`.
            {"level": "None", "resources": reviews},
            {"level": "Metadata", "userGroups": admitted, "verbs": writes},
            // Over a WebSocket, the verb for these is `get`.
            {"level": "Metadata", "userGroups": admitted, "resources": streams},
        ],
    })
}
