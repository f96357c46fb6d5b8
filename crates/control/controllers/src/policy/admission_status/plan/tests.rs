use std::sync::Arc;

use serde_json::{Value, json};

use super::super::STACK_BYTES;
use super::super::schema::{Document, KindSchema};
use super::*;
use crate::testing::view;

/// The warnings of a policy for Widgets.
fn check(spec: Value) -> Vec<ExpressionWarning> {
    let kind = json!({"group": "example.com", "version": "v1", "kind": "Widget"});
    let reference = |name: &str| json!({"$ref": format!("#/components/schemas/{name}")});
    let string = json!({"type": "string"});
    let fields = json!({
        "size": {"type": "integer"},
        "name": string,
        "limit": {"oneOf": [string, {"type": "number"}]},
        "extra": {"type": "object", "x-kubernetes-preserve-unknown-fields": true},
        "parts": {"type": "array", "items": {"allOf": [reference("Widget")]}},
        "endless": reference("Endless"),
    });
    let schemas = json!({
        "Widget": {
            "type": "object", "properties": fields, "x-kubernetes-group-version-kind": [kind],
        },
        "Endless": {"type": "array", "items": reference("Endless")},
    });
    let document: Document = view(&json!({"components": {"schemas": schemas}}));
    let kinds = Kinds {
        matched: vec![KindSchema::find(&Arc::new(document), &view(&kind)).unwrap()],
        params: None,
    };
    let thread = std::thread::Builder::new().stack_size(STACK_BYTES);
    let checking = thread.spawn(move || warnings(&view(&spec), &kinds));
    checking.unwrap().join().unwrap()
}

fn warning(expression: &str) -> String {
    let mut all = check(json!({"validations": [{"expression": expression}]}));
    all.pop().map(|it| it.warning).unwrap_or_default()
}

#[test]
fn a_warning_names_the_kind_and_points_at_the_place() {
    let expected = "example.com/v1, Kind=Widget: ERROR: <input>:2:14: undefined field 'nmae'\n \
                    | 'é' == object.nmae\n | .\u{ff0e}...........^\n";
    assert_eq!(warning("true &&\n'é' == object.nmae"), expected);
}

#[test]
fn what_cannot_be_known_gets_no_warning() {
    for expression in [
        "object.limit > 1 && object.limit.startsWith('1')",
        "object.extra.anything.at.all",
        "object.endless[0][0] == 1",
        "params.limit > object.size",
        "[object.limit, object.name].size() > 0",
        "functionOfTheFuture(object.size) == object.name",
        "authorizer.requestResource.check('get').allowed()",
    ] {
        assert_eq!(warning(expression), "", "{expression}");
    }
}

#[test]
fn a_variable_has_its_type_only_if_that_is_certain() {
    let count = |variable: &str| {
        let variables = json!([{"name": "v", "expression": variable}]);
        let validations = json!([{"expression": "variables.v == 'text'"}]);
        check(json!({"variables": variables, "validations": validations})).len()
    };
    assert_eq!(count("object.size"), 1);
    assert_eq!(count("object.parts[0]"), 0);
    assert_eq!(count("has(object.nothing)"), 0);
    assert_eq!(count("has(object.limit)"), 0);
}

#[test]
fn the_deepest_expressions_are_checked_and_deeper_ones_passed_over() {
    for (open, close) in [
        ("(", ")"),
        ("[", "]"),
        ("{1: ", "}"),
        ("dyn(", ")"),
        ("", " + 1"),
        ("", ".a"),
        ("true ? 1 : ", ""),
        ("[1].map(x, ", ")"),
        ("", ".map(x, {x: x})"),
        ("", ".optMap(x, x)"),
    ] {
        let nested = |depth| {
            let (before, after) = (open.repeat(depth), close.repeat(depth));
            warning(&format!("{before}object.nothing{after}"))
        };
        assert!(nested(248).contains("undefined field"), "{open}{close}");
        assert_eq!(nested(1000), "", "{open}{close}");
    }
}

#[test]
fn an_expression_that_is_too_long_is_passed_over() {
    let padded = |width| warning(&format!("{:width$}", "object.nothing"));
    assert_ne!(padded(MAX_EXPRESSION_BYTES), "");
    assert_eq!(padded(MAX_EXPRESSION_BYTES + 1), "");
}

#[test]
fn the_warnings_of_a_policy_are_bounded() {
    let validation = json!({"expression": vec!["object.nothing"; 200].join(" && ")});
    let all = check(json!({"validations": vec![validation; 50]}));
    let bytes: usize = all.iter().map(|it| it.warning.len()).sum();
    assert!((MAX_WARNING_BYTES..MAX_WARNING_BYTES + 2 * MAX_EXPRESSION_BYTES).contains(&bytes));
}
