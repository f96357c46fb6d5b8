//! Garbage collection, namespaces, tokens, quotas, roles and mirrored endpoints.

use super::support::*;
use crate::harness::*;

fn owned_by(name: &str, owners: &[&Value]) -> Value {
    let reference = |it: &&Value| {
        json!({
            "apiVersion": it["apiVersion"],
            "kind": it["kind"],
            "name": it.name(),
            "uid": it.uid(),
            "blockOwnerDeletion": true,
        })
    };
    json!({
        "metadata": {
            "name": name,
            "ownerReferences": owners.iter().map(reference).collect::<Vec<_>>(),
        },
    })
}

#[test]
fn custom_resources_are_collected_by_all_three_policies_and_go_with_their_namespace() {
    let ns = Namespace::shared();
    let api = &ns.sandbox.api;
    let widgets = ns.collection("example.com", "widgets");
    let version = json!({
        "name": "v1",
        "served": true,
        "storage": true,
        "schema": {"openAPIV3Schema": {"type": "object"}},
    });
    let spec = json!({
        "group": "example.com",
        "scope": "Namespaced",
        "names": {"kind": "Widget", "plural": "widgets"},
        "versions": [version],
    });
    api.post(
        "/apis/apiextensions.k8s.io/v1/customresourcedefinitions",
        &json!({"metadata": {"name": "widgets.example.com"}, "spec": spec}),
    );
    eventually("the kind to be served", || api.find(&widgets));
    let add = |fields: Value| {
        api.post(
            &widgets,
            &fields.with(json!({"apiVersion": "example.com/v1", "kind": "Widget"})),
        )
    };
    let all = api.history(&widgets);
    let hold = json!({"finalizers": ["example.com/hold"]});
    let are = |names: &[&str]| {
        all.wait_all(&format!("only {names:?}"), |all| {
            all.len() == names.len() && all.iter().all(|it| names.contains(&it.name()))
        })
    };
    let release = |name: &str| {
        ns.kubectl(&[
            "patch",
            "widget",
            name,
            "--type=merge",
            "-p",
            r#"{"metadata": {"finalizers": null}}"#,
        ])
    };
    let [back, fore, lone] = ["back", "fore", "lone"].map(|name| add(owned_by(name, &[])));
    add(owned_by("child", &[&back]));
    add(owned_by("shared", &[&back, &lone]));
    add(owned_by("slow", &[&fore]).metadata(hold.clone()));
    ns.kubectl(&["delete", "widget/back"]);
    are(&["fore", "lone", "shared", "slow"]);
    // If its other owner orphaned it before this, it would be left with only a deleted owner, and
    // be collected.
    let owners = |widget: &Value| widget["metadata"]["ownerReferences"].items().len();
    all.wait("the dead owner to be struck off", |it| {
        it.name() == "shared" && owners(it) == 1
    });
    ns.kubectl(&[
        "delete",
        "widget/fore",
        "--cascade=foreground",
        "--wait=false",
    ]);
    all.wait("the dependent's deletion", |it| {
        it.name() == "slow" && !it["metadata"]["deletionTimestamp"].is_null()
    });
    ns.kubectl(&["delete", "widget/lone", "--cascade=orphan"]);
    assert!(api.get(&format!("{widgets}/shared"))["metadata"]["ownerReferences"].is_null());
    are(&["fore", "shared", "slow"]);
    release("slow");
    are(&["shared"]);

    add(owned_by("last", &[]).metadata(hold));
    ns.kubectl(&["delete", "namespace", &ns.name, "--wait=false"]);
    let namespace = api.history_of("/api/v1/namespaces", &ns.name);
    namespace.wait("the blocker's name", |it| {
        it.condition("NamespaceFinalizersRemaining")["message"]
            .text()
            .contains("example.com/hold in 1")
    });
    release("last");
    namespace.wait_all("the namespace to go", <[Value]>::is_empty);
}

#[test]
fn a_secret_gets_a_token_that_works_and_goes_with_its_account() {
    let ns = Namespace::shared();
    let fields = json!({
        "type": "kubernetes.io/service-account-token",
        "metadata": {"annotations": {"kubernetes.io/service-account.name": "robot"}},
    });
    ns.create([
        object("ServiceAccount", "robot"),
        object("Secret", "token").with(fields),
    ]);
    let secret = ns.sandbox.api.history_of(&ns.path("secrets"), "token");
    secret.wait("its token", |it| {
        it["data"]["token"].is_string() && it["data"]["ca.crt"].is_string()
    });
    let token = ns.kubectl(&[
        "get",
        "secret/token",
        "-o=go-template={{.data.token | base64decode}}",
    ]);
    let review = ns.sandbox.api.post(
        "/apis/authentication.k8s.io/v1/tokenreviews",
        &json!({"spec": {"token": token}}),
    );
    assert_eq!(
        review["status"]["user"]["username"],
        format!("system:serviceaccount:{}:robot", ns.name),
        "{review}"
    );
    ns.kubectl(&["delete", "serviceaccount/robot"]);
    secret.wait_all("the Secret to go", <[Value]>::is_empty);
}

#[test]
fn a_quota_holds_a_set_back_until_a_pod_frees_its_share() {
    let ns = Namespace::shared();
    let api = &ns.sandbox.api;
    let sized = json!({"resources": {"requests": {"cpu": "600m"}}});
    let hard = json!({"cpu": "1", "count/replicasets.apps": "5", "configmaps": "9"});
    ns.create([
        idle_pod("first")
            .main(sized.clone())
            .spec(json!({"schedulerName": "none"})),
        object("ResourceQuota", "all").spec(json!({"hard": hard})),
    ]);
    let used = json!({"cpu": "600m", "count/replicasets.apps": "0", "configmaps": "1"});
    api.wait(&ns.path("resourcequotas"), "all", "its count", |quota| {
        quota["status"]["used"] == used
    });
    ns.create([workload(
        "ReplicaSet",
        "web",
        json!({"template": template("web").main(sized)}),
    )
    .spec(unplaced())]);
    let set = api.history_of(&ns.collection("apps", "replicasets"), "web");
    set.wait("the refusal", |it| {
        it.condition("ReplicaFailure")["message"]
            .text()
            .contains("exceeded quota")
    });
    ns.delete("first");
    set.wait("its pod", |it| {
        it["status"]["replicas"] == 1 && it.condition("ReplicaFailure").is_null()
    });
    ns.kubectl(&["delete", "replicaset/web"]);
}

#[test]
fn a_labelled_role_joins_its_aggregates_and_leaves_them() {
    let api = &Sandbox::shared().api;
    let roles = "/apis/rbac.authorization.k8s.io/v1/clusterroles";
    let rule = json!({"apiGroups": ["example.com"], "resources": ["gadgets"], "verbs": ["get"]});
    api.post(
        roles,
        &json!({
            "metadata": {
                "name": "gadgets",
                "labels": {"rbac.authorization.k8s.io/aggregate-to-view": "true"},
            },
            "rules": [rule],
        }),
    );
    api.wait(
        roles,
        "admin",
        "the rule, by way of view and edit",
        |role| role["rules"].items().contains(&rule),
    );
    Sandbox::shared().kubectl(&["delete", "clusterrole/gadgets"]);
    api.wait(roles, "admin", "the rule to go", |role| {
        !role["rules"].items().contains(&rule)
    });
}

#[test]
fn endpoints_by_hand_are_mirrored_and_a_change_rewrites_one_slice() {
    let ns = Namespace::shared();
    let slices = ns
        .sandbox
        .api
        .history(&ns.collection("discovery.k8s.io", "endpointslices"));
    let subsets = |hosts: std::ops::Range<u8>| {
        json!({
            "subsets": [{
                "ports": [{"port": 80}],
                "addresses": hosts.map(|it| json!({
                    "ip": format!("192.0.2.{it}"),
                })).collect::<Vec<_>>(),
            }],
        })
    };
    let holds = |count: usize| {
        slices
            .wait_all("the endpoints", |all| {
                all.iter()
                    .map(|it| it["endpoints"].items().len())
                    .sum::<usize>()
                    == count
            })
            .len()
    };
    ns.create([
        object("Service", "outside").spec(json!({"clusterIP": "None"})),
        object("Endpoints", "outside").with(subsets(2..252)),
    ]);
    assert_eq!(holds(250), 3);
    ns.patch("endpoints/outside", subsets(3..252));
    assert_eq!((holds(249), slices.versions().len()), (3, 4));
    ns.kubectl(&["delete", "service/outside"]);
    assert_eq!(holds(0), 0);
}

#[test]
fn a_deleted_token_leaves_its_accounts_list() {
    let ns = Namespace::shared();
    let (api, accounts) = (&ns.sandbox.api, ns.path("serviceaccounts"));
    let listed = json!({"secrets": [{"name": "token"}, {"name": "other"}]});
    let token = object("Secret", "token")
        .with(json!({"type": "kubernetes.io/service-account-token"}))
        .metadata(json!({"annotations": {"kubernetes.io/service-account.name": "robot"}}));
    ns.create([object("ServiceAccount", "robot").with(listed), token]);
    api.wait(&ns.path("secrets"), "token", "its token", |it| {
        it["data"]["token"].is_string()
    });
    ns.kubectl(&["delete", "secret/token"]);
    api.wait(&accounts, "robot", "a shorter list", |it| {
        it["secrets"] == json!([{"name": "other"}])
    });
}
