//! Reads the user's own workload: YAML or JSON files of objects, with variables.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use plimsoll_config::{
    Location,
    document::tree::{self, Content, Node},
    text,
};
use serde_json::Value;

use super::{
    kinds,
    plan::Template,
    variables::{self, PER_COPY, Values},
};

/// The annotation that asks for several of an object in each iteration.
const COPIES_ANNOTATION: &str = "plimsoll.io/copies";

/// Reads the files, and fills in the variables that are the same for all copies.
pub fn read(files: &[PathBuf], values: &Values) -> Result<Vec<Template>> {
    if let Some(name) = PER_COPY.iter().find(|name| values.contains_key(*name)) {
        bail!("--set: {name} differs between objects, and can't be set");
    }
    let mut templates = Vec::new();
    for file in files {
        templates.extend(parse(file, &text::read(file)?, values)?);
    }
    Ok(templates)
}

fn parse(file: &Path, text: &str, values: &Values) -> Result<Vec<Template>> {
    let documents = tree::parse_all(&variables::mark(text)).map_err(|error| error.in_file(file))?;
    let mut templates = Vec::new();
    for node in documents.iter().flat_map(objects) {
        check_variables(file, node, values)?;
        let origin = Location::file(file, Some(node.line)).to_string();
        let body = variables::fill(&node.to_json(), values);
        check_object(&body).with_context(|| origin.clone())?;
        let annotation = &body["metadata"]["annotations"][COPIES_ANNOTATION];
        let copies = kinds::count(annotation, COPIES_ANNOTATION).with_context(|| origin.clone())?;
        templates.push(Template {
            origin,
            body,
            copies,
        });
    }
    ensure!(
        !templates.is_empty(),
        "{}: the file holds no object",
        file.display()
    );
    Ok(templates)
}

/// The objects in a document. `kubectl get` writes several as one List.
fn objects(document: &Node) -> &[Node] {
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

/// Refuses the first `{{ }}` that isn't a variable with a value.
fn check_variables(file: &Path, node: &Node, values: &Values) -> Result<()> {
    let check = |text: &str, line| {
        let problem = match variables::first_unknown(text, values) {
            None => return Ok(()),
            Some("") => "only a variable, such as {{.Iteration}}, may stand in {{ }}".to_owned(),
            Some(name) => format!("the variable {name} has no value: give --set {name}=VALUE"),
        };
        Err(Location::file(file, Some(line)).error(problem))
    };
    match &node.content {
        Content::Scalar(value) => check(value.as_str().unwrap_or_default(), node.line)?,
        Content::List(items) => {
            for item in items {
                check_variables(file, item, values)?;
            }
        }
        Content::Map(fields) => {
            for (key, child) in fields {
                check(key, child.line)?;
                check_variables(file, child, values)?;
            }
        }
    }
    Ok(())
}

/// Checks what the run itself relies on. The API server validates the rest.
fn check_object(object: &Value) -> Result<()> {
    for field in ["apiVersion", "kind"] {
        let is_set = object[field].as_str().is_some_and(|text| !text.is_empty());
        ensure!(is_set, "an object needs its {field}");
    }
    let metadata = &object["metadata"];
    let is_named = metadata["name"].is_string() || metadata["generateName"].is_string();
    ensure!(is_named, "an object needs a metadata.name");

    // The run adds its labels to these.
    let pod = kinds::pod_pointer(object).unwrap_or_default();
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
    let is_in_our_namespace = match &metadata["namespace"] {
        Value::Null => true,
        Value::String(name) => variables::is_mark_of(name, "Namespace"),
        _ => false,
    };
    ensure!(
        is_in_our_namespace,
        "leave out metadata.namespace: objects go into the run's own namespaces"
    );
    ensure!(
        object["kind"] != "Namespace",
        "leave out the Namespace: the run makes its own"
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn parsed(rest: &str) -> Result<Vec<Template>> {
        let values = [("count", "3"), ("text", "a: b\n\"{{.count}}")].into();
        let text = format!("apiVersion: v1\nkind: Thing\n{rest}");
        parse("w.yaml".as_ref(), &text, &values)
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
        for (rest, expected) in [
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
            let error = format!("{:#}", parsed(rest).err().unwrap());
            assert!(error.starts_with(expected), "{error}");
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
                |error| error.to_string().starts_with("w.yaml:"),
                |found| found.len() == 1
            ));
        }
    }
}
