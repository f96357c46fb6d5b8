//! Works out what a request asks for, and which permission that takes.

use http::{Method, Uri};
use percent_encoding::percent_decode_str;
use plimsoll_serving::reply::HttpError;
use serde_json::{Value, json};

use super::{GROUP, VERSION};
use crate::objects::ListQuery;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Resource {
    Nodes,
    Pods,
}

impl Resource {
    pub fn name(self) -> &'static str {
        match self {
            Self::Nodes => "nodes",
            Self::Pods => "pods",
        }
    }

    pub fn kind(self) -> &'static str {
        match self {
            Self::Nodes => "NodeMetrics",
            Self::Pods => "PodMetrics",
        }
    }
}

#[derive(Debug, PartialEq)]
pub enum Route {
    Metrics {
        resource: Resource,
        query: ListQuery,
        is_watch: bool,
    },
    /// Any other path, which is a discovery document or doesn't exist.
    NonResource(String),
}

impl Route {
    pub fn parse(uri: &Uri) -> Self {
        let path = uri.path().trim_end_matches('/');
        let decode = |segment| percent_decode_str(segment).decode_utf8_lossy();
        let segments: Vec<_> = path.split('/').map(decode).collect();
        let segments: Vec<&str> = segments.iter().map(AsRef::as_ref).collect();
        // To the API server, an empty namespace would mean all of them, and dots another path.
        let is_name =
            |segment: &&str| !matches!(*segment, "" | "." | "..") && !segment.contains('/');
        let rest = segments
            .strip_prefix(&["", "apis", GROUP, VERSION])
            .filter(|rest| rest.iter().all(is_name));
        let (resource, namespace, name) = match *rest.unwrap_or_default() {
            ["nodes"] => (Resource::Nodes, None, None),
            ["nodes", name] => (Resource::Nodes, None, Some(name)),
            ["pods"] => (Resource::Pods, None, None),
            ["namespaces", namespace, "pods"] => (Resource::Pods, Some(namespace), None),
            ["namespaces", namespace, "pods", name] => {
                (Resource::Pods, Some(namespace), Some(name))
            }
            _ => return Self::NonResource(path.into()),
        };
        // A request for one object ignores its parameters.
        let parameters = uri.query().filter(|_| name.is_none()).unwrap_or_default();
        let parameter = |wanted: &str| {
            let mut pairs = form_urlencoded::parse(parameters.as_bytes());
            pairs
                .find(|(key, _)| key == wanted)
                .map(|(_, value)| value.into_owned())
        };
        let is_true = |value: String| value != "0" && !value.eq_ignore_ascii_case("false");
        Self::Metrics {
            resource,
            query: ListQuery {
                namespace: namespace.map(Into::into),
                name: name.map(Into::into),
                label_selector: parameter("labelSelector").unwrap_or_default(),
                field_selector: parameter("fieldSelector").unwrap_or_default(),
            },
            is_watch: parameter("watch").is_some_and(is_true),
        }
    }

    /// The verb as RBAC knows it.
    pub fn verb(&self, method: &Method) -> String {
        match (method, self) {
            (&Method::GET, Self::Metrics { is_watch: true, .. }) => "watch".into(),
            (&Method::GET, Self::Metrics { query, .. }) if query.name.is_none() => "list".into(),
            (&Method::POST, Self::Metrics { .. }) => "create".into(),
            (&Method::PUT, Self::Metrics { .. }) => "update".into(),
            _ => method.as_str().to_lowercase(),
        }
    }

    /// Returns the field of a SubjectAccessReview that describes this request, and its value.
    pub fn attributes(&self, verb: &str) -> (&'static str, Value) {
        match self {
            Self::Metrics {
                resource, query, ..
            } => {
                let attributes = json!({
                    "verb": verb,
                    "group": GROUP,
                    "version": VERSION,
                    "resource": resource.name(),
                    "namespace": query.namespace,
                    "name": query.name,
                });
                ("resourceAttributes", attributes)
            }
            Self::NonResource(path) => {
                ("nonResourceAttributes", json!({"verb": verb, "path": path}))
            }
        }
    }
}

/// Allows selecting only by name and namespace. The selector goes to the API server under our own
/// identity, so other fields would reveal facts about pods that the caller may not read.
pub fn check_field_selector(selector: &str) -> Result<(), HttpError> {
    for term in selector.split(',').filter(|term| !term.is_empty()) {
        let field = term.split(['=', '!']).next().unwrap_or_default();
        if !matches!(field, "metadata.name" | "metadata.namespace") {
            return Err(HttpError::bad_request(format!(
                "metrics can be selected by metadata.name and metadata.namespace, not by {field:?}"
            )));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(rest: &str) -> Route {
        let uri = format!("/apis/metrics.k8s.io/v1beta1{rest}");
        Route::parse(&uri.parse().unwrap())
    }

    #[test]
    fn the_permission_is_for_what_would_be_served() {
        for (rest, verb, resource, namespace, name) in [
            ("/pods?watch=false", "list", "pods", None, None),
            ("/pods?watch=1", "watch", "pods", None, None),
            ("/namespaces/a/pods/", "list", "pods", Some("a"), None),
            (
                "/namespaces/a/pods/%62?watch=1",
                "get",
                "pods",
                Some("a"),
                Some("b"),
            ),
            ("/nodes/n", "get", "nodes", None, Some("n")),
        ] {
            let route = parse(rest);
            let (_, attributes) = route.attributes(&route.verb(&Method::GET));
            let asked = ["verb", "resource", "namespace", "name"].map(|it| attributes[it].as_str());
            assert_eq!(
                asked,
                [Some(verb), Some(resource), namespace, name],
                "{rest}"
            );
        }
    }

    #[test]
    fn odd_paths_reach_no_metrics() {
        for rest in [
            "",
            "/pods/a",
            "/namespaces//pods",
            "/namespaces/../pods",
            "/namespaces/a%2Fb/pods",
            "/nodes/a/b",
        ] {
            assert!(matches!(parse(rest), Route::NonResource(_)), "{rest}");
        }
    }

    #[test]
    fn only_names_can_be_selected_by() {
        assert!(check_field_selector("").is_ok());
        assert!(check_field_selector("metadata.name!=a,metadata.namespace==b").is_ok());
        let HttpError(_, message) =
            check_field_selector("metadata.name=a,status.podIP=10.0.0.1").unwrap_err();
        assert!(message.contains("status.podIP"));
    }
}
