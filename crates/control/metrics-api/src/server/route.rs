//! What a request asks for, and which permission that takes.

use http::{Method, Uri};
use percent_encoding::percent_decode_str;
use plimsoll_serving::reply::HttpError;
use serde_json::{Value, json};

use super::{GROUP, VERSION};
use crate::objects::Selection;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Resource {
    Nodes,
    Pods,
}

#[derive(Debug, PartialEq)]
pub enum Route {
    Metrics {
        resource: Resource,
        selection: Selection,
        watch: bool,
    },
    /// Discovery, or nothing.
    Other(String),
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

impl Route {
    pub fn parse(uri: &Uri) -> Self {
        let path = uri.path().trim_end_matches('/');
        let segments: Vec<_> = path
            .split('/')
            .map(|segment| percent_decode_str(segment).decode_utf8_lossy())
            .collect();
        let segments: Vec<&str> = segments.iter().map(AsRef::as_ref).collect();
        // An empty namespace would mean all of them to the API server, and a dot could lead
        // elsewhere.
        let is_name = |segment: &&str| !["", ".", ".."].contains(segment) && !segment.contains('/');
        let rest = segments
            .strip_prefix(&["", "apis", GROUP, VERSION])
            .filter(|rest| rest.iter().all(is_name));
        let (resource, namespace, name) = match rest.unwrap_or_default() {
            ["nodes", name @ ..] if name.len() < 2 => (Resource::Nodes, None, name.first()),
            ["pods"] => (Resource::Pods, None, None),
            ["namespaces", namespace, "pods", name @ ..] if name.len() < 2 => {
                (Resource::Pods, Some(namespace), name.first())
            }
            _ => return Self::Other(path.into()),
        };
        let parameter = |wanted: &str| {
            let mut pairs = form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes());
            pairs
                .find(|(key, _)| key == wanted && name.is_none())
                .map(|(_, value)| value.into_owned())
        };
        let selection = Selection {
            namespace: namespace.map(|name| name.to_string()),
            name: name.map(|name| name.to_string()),
            labels: parameter("labelSelector").unwrap_or_default(),
            fields: parameter("fieldSelector").unwrap_or_default(),
        };
        let watch = parameter("watch")
            .is_some_and(|value| value != "0" && !value.eq_ignore_ascii_case("false"));
        Self::Metrics {
            resource,
            selection,
            watch,
        }
    }

    pub fn verb(&self, method: &Method) -> String {
        match (method, self) {
            (&Method::GET, Self::Metrics { watch: true, .. }) => "watch".into(),
            (
                &Method::GET,
                Self::Metrics {
                    selection: Selection { name: None, .. },
                    ..
                },
            ) => "list".into(),
            (&Method::POST, Self::Metrics { .. }) => "create".into(),
            (&Method::PUT, Self::Metrics { .. }) => "update".into(),
            _ => method.as_str().to_lowercase(),
        }
    }

    /// The field of a SubjectAccessReview that describes this request, and its value.
    pub fn attributes(&self, verb: &str) -> (&'static str, Value) {
        match self {
            Self::Metrics {
                resource,
                selection,
                ..
            } => (
                "resourceAttributes",
                json!({
                    "verb": verb, "group": GROUP, "version": VERSION, "resource": resource.name(),
                    "namespace": selection.namespace, "name": selection.name,
                }),
            ),
            Self::Other(path) => ("nonResourceAttributes", json!({"verb": verb, "path": path})),
        }
    }
}

/// Selectors go to the API server under our identity, so other fields would tell of pods that the
/// caller can't read.
pub fn check_fields(selector: &str) -> Result<(), HttpError> {
    let fields = selector
        .split(',')
        .filter(|term| !term.is_empty())
        .filter_map(|term| term.split(['=', '!']).next());
    match fields
        .into_iter()
        .find(|field| !["metadata.name", "metadata.namespace"].contains(field))
    {
        Some(field) => Err(HttpError::bad_request(format!(
            "metrics can be selected by metadata.name and metadata.namespace, not by {field:?}"
        ))),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(rest: &str) -> Route {
        Route::parse(
            &format!("/apis/metrics.k8s.io/v1beta1{rest}")
                .parse()
                .unwrap(),
        )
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
            let (_, asked) = route.attributes(&route.verb(&Method::GET));
            let asked =
                ["verb", "resource", "namespace", "name"].map(|field| asked[field].as_str());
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
            assert!(matches!(parse(rest), Route::Other(_)), "{rest}");
        }
    }

    #[test]
    fn only_names_can_be_selected_by() {
        assert!(
            check_fields("").is_ok()
                && check_fields("metadata.name!=a,metadata.namespace==b").is_ok()
        );
        assert!(
            check_fields("metadata.name=a,status.podIP=10.0.0.1")
                .unwrap_err()
                .1
                .contains("status.podIP")
        );
    }
}
