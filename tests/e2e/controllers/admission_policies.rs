//! The type warnings in a ValidatingAdmissionPolicy's status. The expected ones are those that
//! kube-controller-manager writes. No policy has a binding, so none affects other tests.

use std::collections::BTreeSet;

use crate::harness::*;

const POLICIES: &str = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies";
const DEFINITIONS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";

/// Each line is an expression. The indented lines after it are its errors, with their columns.
const FOR_DEPLOYMENTS: &str = include_str!("admission_policies/deployments.txt");
const FOR_GADGETS: &str = include_str!("admission_policies/gadgets.txt");

fn rule(group: &str, resources: &[&str]) -> Value {
    json!({
        "apiGroups": [group], "apiVersions": ["v1"], "resources": resources,
        "operations": ["CREATE"],
    })
}

fn create(api: &Api, name: &str, rules: &[Value], spec: Value) {
    let policy = object("ValidatingAdmissionPolicy", name)
        .with(json!({"apiVersion": "admissionregistration.k8s.io/v1"}))
        .spec(json!({"matchConstraints": {"resourceRules": rules}}));
    api.post(POLICIES, &policy.spec(spec));
}

/// The warnings for the policy's present spec.
#[track_caller]
fn warnings(api: &Api, name: &str) -> Vec<Value> {
    let policy = api.wait(POLICIES, name, "its types to be checked", |it| {
        it["status"]["observedGeneration"] == it["metadata"]["generation"]
    });
    let warnings = &policy["status"]["typeChecking"]["expressionWarnings"];
    warnings.items().to_vec()
}

/// A warning's errors as the tables have them. Upstream puts a random number after a kind's name.
fn errors_of(warning: &str, kind: &str) -> BTreeSet<String> {
    let errors = warning.lines().filter_map(|line| {
        let (_, error) = line.split_once("ERROR: <input>:1:")?;
        let mut parts = error.split(kind);
        let first = parts.next();
        let rest = parts.map(|it| it.trim_start_matches(|it: char| it.is_ascii_digit()));
        Some(Vec::from_iter(first.into_iter().chain(rest)).join(kind))
    });
    errors.collect()
}

/// Makes a policy of the table's expressions, and compares its warnings with the table's.
#[track_caller]
fn assert_table(api: &Api, kind: &str, rule: Value, spec: Value, table: &str) {
    let mut rows = Vec::<(&str, BTreeSet<String>)>::new();
    for line in table.lines().filter(|line| !line.is_empty()) {
        match line.strip_prefix("    ") {
            Some(error) => _ = rows.last_mut().unwrap().1.insert(error.into()),
            None => rows.push((line, BTreeSet::new())),
        }
    }
    let validations = Vec::from_iter(rows.iter().map(|(text, _)| json!({"expression": text})));
    let name = kind.to_lowercase();
    let spec = spec.with(json!({"validations": validations}));
    create(api, &name, &[rule], spec);
    let warnings = warnings(api, &name);
    let mut wrong = String::new();
    for (index, (expression, expected)) in rows.iter().enumerate() {
        let field = format!("spec.validations[{index}].expression");
        let warning = warnings.iter().find(|it| it["fieldRef"] == field);
        let found = errors_of(warning.map_or("", |it| it["warning"].text()), kind);
        if found != *expected {
            wrong += &format!("{expression}\n");
            wrong.extend(found.iter().map(|error| format!("    {error}\n")));
        }
    }
    assert!(wrong.is_empty(), "these have other errors:\n{wrong}");
}

#[test]
fn expressions_are_checked_against_a_built_in_kind() {
    let variables = [
        ("replicas", "object.spec.replicas"),
        ("containers", "object.spec.template.spec.containers"),
        (
            "images",
            "object.spec.template.spec.containers.map(c, c.image)",
        ),
        ("twice", "variables.replicas * 2"),
        ("broken", "object.spec.nothing == 1"),
    ]
    .map(|(name, expression)| json!({"name": name, "expression": expression}));
    let params = json!({"apiVersion": "v1", "kind": "ConfigMap"});
    let spec = json!({"paramKind": params, "variables": variables});
    let rule = rule("apps", &["deployments"]);
    let api = &Sandbox::shared().api;
    assert_table(api, "Deployment", rule, spec, FOR_DEPLOYMENTS);
}

#[test]
fn expressions_are_checked_against_a_custom_resource() {
    let api = &Sandbox::shared().api;
    let of = |r#type: &str| json!({"type": r#type});
    let text = |format: &str| json!({"type": "string", "format": format});
    let port = json!({"type": "object", "properties": {"number": of("integer")}});
    let fields = json!({
        "replicas": of("integer"), "ratio": of("number"), "enabled": of("boolean"),
        "namespace": of("string"), "app.kubernetes.io/part-of": of("string"),
        "since": text("date-time"), "timeout": text("duration"), "blob": text("byte"),
        "surge": {"x-kubernetes-int-or-string": true},
        "ports": {"type": "object", "additionalProperties": port},
        "matrix": {"type": "array", "items": {"type": "array", "items": of("number")}},
        "template": {
            "type": "object", "x-kubernetes-embedded-resource": true, "properties": {"spec": port},
        },
    });
    let spec = json!({"type": "object", "properties": fields});
    let schema = json!({"openAPIV3Schema": {"type": "object", "properties": {"spec": spec}}});
    let group = "typed.example.com";
    let definition = object("CustomResourceDefinition", &format!("gadgets.{group}"))
        .with(json!({"apiVersion": "apiextensions.k8s.io/v1"}))
        .spec(json!({
            "group": group, "scope": "Namespaced", "names": {"kind": "Gadget", "plural": "gadgets"},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
        }));
    api.post(DEFINITIONS, &definition);
    for path in ["/apis", "/openapi/v3/apis"] {
        eventually(path, || api.find(&format!("{path}/{group}/v1")));
    }
    eventually("the kind to be discovered", || {
        api.get("/apis").to_string().contains(group).then_some(())
    });
    let rule = rule(group, &["gadgets"]);
    assert_table(api, "Gadget", rule, json!({}), FOR_GADGETS);
}

#[test]
fn a_warning_covers_each_named_kind_and_goes_when_the_policy_is_mended() {
    let api = &Sandbox::shared().api;
    let rules = [
        rule("apps", &["statefulsets", "daemonsets", "replicasets/scale"]),
        rule("", &["configmaps"]),
        rule("*", &["jobs"]),
    ];
    let validation = json!({
        "expression": "true &&\n\t'é' != '' && object.spec.replicas > 1",
        "messageExpression": "'of ' + object.metadata.generation",
    });
    create(api, "kinds", &rules, json!({"validations": [validation]}));
    let quoted = " |  'é' != '' && object.spec.replicas > 1\n | ..\u{ff0e}.................";
    let expected = format!(
        "/v1, Kind=ConfigMap: ERROR: <input>:2:21: undefined field 'spec'\n{quoted}^\n\n\
         apps/v1, Kind=DaemonSet: ERROR: <input>:2:26: undefined field 'replicas'\n{quoted}.....^\n"
    );
    let [expression, message] = &warnings(api, "kinds")[..] else {
        panic!("there aren't two warnings");
    };
    assert_eq!(expression["warning"], expected);
    assert_eq!(message["fieldRef"], "spec.validations[0].messageExpression");
    let overload = "found no matching overload for '_+_' applied to '(string, int)'";
    assert_eq!(message["warning"].text().matches(overload).count(), 3);

    let mended = json!({"spec": {"validations": [{"expression": "has(object.metadata.name)"}]}});
    api.patch(&format!("{POLICIES}/kinds"), &mended);
    assert_eq!(warnings(api, "kinds"), Vec::<Value>::new());

    create(api, "sound", &rules, mended["spec"].clone());
    warnings(api, "sound");
    let status = &api.get(&format!("{POLICIES}/sound"))["status"];
    assert_eq!(
        *status,
        json!({"observedGeneration": 1, "typeChecking": {}})
    );
}

#[test]
fn the_deepest_and_longest_expressions_are_checked() {
    let api = &Sandbox::shared().api;
    let wrong = "object.nothing";
    let nested =
        |open: &str, close: &str| format!("{}{wrong}{} == 1", open.repeat(240), close.repeat(240));
    let expressions = [
        nested("(", ")"),
        nested("dyn(", ")"),
        nested("", " + 1"),
        format!("{}{wrong}", "true && ".repeat(2000)),
    ];
    let validations = expressions.map(|it| json!({"expression": it}));
    let spec = json!({"validations": validations});
    create(api, "extreme", &[rule("batch", &["jobs"])], spec);
    assert_eq!(warnings(api, "extreme").len(), validations.len());
}
