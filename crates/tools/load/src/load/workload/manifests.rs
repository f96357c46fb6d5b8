//! Users' own workloads: YAML or JSON files of objects, with variables.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use plimsoll_config::{
    Location,
    document::tree::{self, Content, Node},
    text,
};
use serde_json::Value;

use super::{
    Template, kinds,
    variables::{self, LATE, Values},
};

/// The annotation that asks for several of an object in each iteration.
const COPIES: &str = "plimsoll.io/copies";

pub fn read(files: &[PathBuf], values: &Values) -> Result<Vec<Template>> {
    if let Some(name) = LATE.iter().find(|name| values.contains_key(*name)) {
        bail!("--set: {name} differs between objects, and can't be set");
    }
    let mut templates = Vec::new();
    for file in files {
        templates.extend(parse(file, &text::read(file)?, values)?);
    }
    Ok(templates)
}

fn parse(file: &Path, text: &str, values: &Values) -> Result<Vec<Template>> {
    let documents = tree::parse_all(&variables::mark(text));
    let documents = documents.map_err(|error| error.in_file(file))?;
    let objects: Vec<_> = documents.iter().flat_map(items).collect();
    ensure!(
        !objects.is_empty(),
        "{}: the file holds no object",
        file.display()
    );
    let one = |node: &Node| {
        let origin = Location::file(file, Some(node.line)).to_string();
        check_variables(node, values)
            .map_err(|(line, problem)| Location::file(file, Some(line)).error(problem))?;
        let body = variables::fill(&node.to_json(), values);
        let copies = check(&body).map_err(|error| error.context(origin.clone()))?;
        Ok(Template {
            origin,
            body,
            copies,
        })
    };
    objects.into_iter().map(one).collect()
}

/// `kubectl get` writes several objects as one List.
fn items(document: &Node) -> &[Node] {
    let Content::Map(fields) = &document.content else {
        return std::slice::from_ref(document);
    };
    let field = |name: &str| {
        fields
            .iter()
            .find(|(key, _)| key == name)
            .map(|(_, node)| &node.content)
    };
    match (field("kind"), field("items")) {
        (Some(Content::Scalar(kind)), Some(Content::List(items))) if kind == "List" => items,
        _ => std::slice::from_ref(document),
    }
}

fn check_variables(node: &Node, values: &Values) -> Result<(), (u64, String)> {
    let check = |text: &str, line| match variables::unknown(text, values) {
        Some("") => Err((
            line,
            "only a variable, such as {{.Iteration}}, may stand in {{ }}".to_owned(),
        )),
        Some(name) => Err((
            line,
            format!("the variable {name} has no value: give --set {name}=VALUE"),
        )),
        None => Ok(()),
    };
    match &node.content {
        Content::Scalar(value) => check(value.as_str().unwrap_or_default(), node.line),
        Content::List(items) => items
            .iter()
            .try_for_each(|item| check_variables(item, values)),
        Content::Map(fields) => fields.iter().try_for_each(|(key, node)| {
            check(key, node.line).and_then(|()| check_variables(node, values))
        }),
    }
}

/// Returns its number of copies.
fn check(object: &Value) -> Result<usize> {
    for field in ["apiVersion", "kind"] {
        ensure!(
            object[field].as_str().is_some_and(|text| !text.is_empty()),
            "an object needs its {field}"
        );
    }
    let (metadata, pod) = (
        &object["metadata"],
        kinds::pod_pointer(object).unwrap_or_default(),
    );
    ensure!(
        metadata["name"].is_string() || metadata["generateName"].is_string(),
        "an object needs a metadata.name"
    );
    for path in [
        "/metadata/labels".into(),
        format!("{pod}/metadata"),
        format!("{pod}/metadata/labels"),
    ] {
        let is_map = object
            .pointer(&path)
            .is_none_or(|value| value.is_object() || value.is_null());
        ensure!(is_map, "{} must be a map", path[1..].replace('/', "."));
    }
    let is_ours = |name: &Value| {
        name.is_null()
            || name
                .as_str()
                .is_some_and(|it| variables::is_mark_of(it, "Namespace"))
    };
    ensure!(
        is_ours(&metadata["namespace"]),
        "leave out metadata.namespace: objects go into the run's own namespaces"
    );
    ensure!(
        object["kind"] != "Namespace",
        "leave out the Namespace: the run makes its own"
    );
    kinds::count(&metadata["annotations"][COPIES], COPIES)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn parsed(rest: &str) -> Result<Vec<Template>, String> {
        let values = [("count", "3"), ("text", "a: b\n\"{{.count}}")].into();
        let text = format!("apiVersion: v1\nkind: Thing\n{rest}");
        parse("w.yaml".as_ref(), &text, &values).map_err(|error| format!("{error:#}"))
    }

    #[test]
    fn variables_are_values_and_never_structure() {
        let templates = parsed(concat!(
            "metadata: {name: a-{{.Iteration}}-{{ .Replica }}, annotations: {plimsoll.io/copies: \
             '{{.count}}'}}\n",
            "spec: [{{.count}}, \"{{.count}}\", {{.Iteration}}, {{.text}}, {k{{.count}}: \
             '{{\"{{\"}} x }}'}] # {{ if }}\n",
            "---\n{kind: List, items: [{apiVersion: v1, kind: Other, metadata: {name: b}}]}",
        ));
        let [first, second] = &templates.unwrap()[..] else {
            panic!("expected two objects")
        };
        let body = variables::fill(&first.body, &[("Iteration", "7"), ("Replica", "2")].into());
        assert_eq!(
            body["spec"],
            json!([3, "3", 7, "a: b\n\"{{.count}}", {"k3": "{{ x }}"}])
        );
        assert_eq!(
            (&body["metadata"]["name"], first.copies),
            (&json!("a-7-2"), 3)
        );
        assert_eq!((&*second.origin, second.copies), ("w.yaml:6", 1));
    }

    #[test]
    fn a_mistake_is_told_with_its_line() {
        for (rest, said) in [
            (
                "metadata:\n  name: {{.nmae}}",
                "w.yaml:4: the variable nmae has no value",
            ),
            (
                "metadata:\n  name: {{randAlphaNum 5}}",
                "w.yaml:4: only a variable",
            ),
            (
                "metadata: {name: a, namespace: kube-system}",
                "w.yaml:1: leave out metadata.namespace",
            ),
            (
                "metadata: {name: a, labels: [x]}",
                "w.yaml:1: metadata.labels must be a map",
            ),
            ("metadata: a", "w.yaml:1: an object needs a metadata.name"),
            ("metadata: {name: [}", "w.yaml:3: "),
        ] {
            let error = parsed(rest).err().unwrap();
            assert!(error.starts_with(said), "{error}");
        }
    }

    #[test]
    fn any_braces_give_objects_or_an_error() {
        let pieces = ["{{", "}}", ".count", "\"", "é", "{", "\n"];
        for choice in 0..pieces.len().pow(4) {
            let text: String = (0..4)
                .map(|place| pieces[choice / pieces.len().pow(place) % pieces.len()])
                .collect();
            assert_eq!(
                variables::mark(&text).lines().count(),
                text.lines().count(),
                "{text}"
            );
            let result = parsed(&format!("metadata: {{name: a}}\nx: {text}"));
            assert!(result.as_ref().map_or_else(
                |error| error.starts_with("w.yaml:"),
                |found| found.len() == 1
            ));
        }
    }
}
