//! The table of routes: what each path means, which ports serve it, and which permission it needs.
//!
//! A new route is a variant here and an arm in `handlers::answer`. The compiler then asks for its
//! ports and permission.

use http::Method;
use percent_encoding::percent_decode_str;
use plimsoll_node_stats::StatsEndpoint;

/// The ports that the settings `port`, `readOnlyPort` and `healthzPort` open.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Port {
    Secure,
    ReadOnly,
    Health,
}

/// The pod that a path names.
#[derive(Debug, PartialEq)]
pub(crate) struct PodName {
    pub namespace: String,
    pub name: String,
    pub uid: Option<String>,
}

/// A request's path, parsed. A `String` beside a pod is a container's name.
#[derive(Debug, PartialEq)]
pub(crate) enum Route {
    /// All checks, or the named one.
    Health(Option<String>),
    Pods,
    Config,
    Summary,
    Metrics(StatsEndpoint),
    Logs(PodName, String),
    Exec(PodName, String),
    Attach(PodName, String),
    PortForward(PodName),
    /// A path that isn't served. It has the subresources that kubelet checks for that path, so that
    /// a caller with that permission gets "not found", and not "forbidden".
    Unknown(&'static [&'static str]),
}

impl Route {
    pub fn parse(path: &str) -> Self {
        let path = path.strip_prefix('/').unwrap_or(path);
        let segments = path.strip_suffix('/').unwrap_or(path).split('/');
        let segments: Vec<_> = segments
            .map(|segment| percent_decode_str(segment).decode_utf8_lossy())
            .collect();
        let pod = |namespace: &str, name: &str, uid: &[&str]| PodName {
            namespace: namespace.into(),
            name: name.into(),
            uid: uid.first().map(|uid| uid.to_string()),
        };
        match *segments.iter().map(AsRef::as_ref).collect::<Vec<&str>>() {
            ["healthz"] => Self::Health(None),
            ["healthz", check] => Self::Health(Some(check.into())),
            ["pods"] => Self::Pods,
            ["configz"] => Self::Config,
            ["containerLogs", namespace, name, container] => {
                Self::Logs(pod(namespace, name, &[]), container.into())
            }
            ["exec", namespace, name, ref uid @ .., container] if uid.len() < 2 => {
                Self::Exec(pod(namespace, name, uid), container.into())
            }
            ["attach", namespace, name, ref uid @ .., container] if uid.len() < 2 => {
                Self::Attach(pod(namespace, name, uid), container.into())
            }
            ["portForward", namespace, name, ref uid @ ..] if uid.len() < 2 => {
                Self::PortForward(pod(namespace, name, uid))
            }
            ["stats", "summary"] => Self::Summary,
            ["metrics"] => Self::Metrics(StatsEndpoint::AgentMetrics),
            ["metrics", "resource"] => Self::Metrics(StatsEndpoint::ResourceMetrics),
            ["metrics", "cadvisor"] => Self::Metrics(StatsEndpoint::CadvisorMetrics),
            ["metrics", "probes"] => Self::Metrics(StatsEndpoint::ProbeMetrics),
            ["stats", ..] => Self::Unknown(&["stats"]),
            ["metrics", ..] => Self::Unknown(&["metrics"]),
            ["logs", ..] => Self::Unknown(&["log"]),
            ["checkpoint", ..] => Self::Unknown(&["checkpoint"]),
            ["runningpods", ..] => Self::Unknown(&["pods", "proxy"]),
            _ => Self::Unknown(&["proxy"]),
        }
    }

    /// Permission on any one of these subresources of the Node is enough.
    pub fn subresources(&self) -> &'static [&'static str] {
        match self {
            Self::Health(_) => &["healthz", "proxy"],
            Self::Pods => &["pods", "proxy"],
            Self::Config => &["configz", "proxy"],
            Self::Summary => &["stats"],
            Self::Metrics(_) => &["metrics"],
            Self::Logs(..) | Self::Exec(..) | Self::Attach(..) | Self::PortForward(_) => &["proxy"],
            Self::Unknown(subresources) => subresources,
        }
    }

    pub fn is_served_on(&self, port: Port) -> bool {
        match self {
            Self::Health(_) => true,
            Self::Pods | Self::Summary | Self::Metrics(_) => port != Port::Health,
            Self::Config
            | Self::Logs(..)
            | Self::Exec(..)
            | Self::Attach(..)
            | Self::PortForward(_) => port == Port::Secure,
            Self::Unknown(_) => false,
        }
    }

    /// Whether `enableDebuggingHandlers: false` turns it off.
    pub fn is_for_debugging(&self) -> bool {
        matches!(self, Self::Config | Self::Logs(..)) || self.is_stream()
    }

    pub fn allows_method(&self, method: &Method) -> bool {
        match *method {
            Method::GET => true,
            Method::POST => self.is_stream(),
            Method::HEAD => matches!(self, Self::Health(_)),
            _ => false,
        }
    }

    fn is_stream(&self) -> bool {
        matches!(
            self,
            Self::Exec(..) | Self::Attach(..) | Self::PortForward(_)
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_uid_is_optional() {
        let pod = |uid: Option<&str>| PodName {
            namespace: "a".into(),
            name: "b".into(),
            uid: uid.map(Into::into),
        };
        assert_eq!(
            Route::parse("/exec/a/b/c"),
            Route::Exec(pod(None), "c".into())
        );
        assert_eq!(
            Route::parse("/attach/a/b/u/c"),
            Route::Attach(pod(Some("u")), "c".into())
        );
        assert_eq!(
            Route::parse("/portForward/a/b/u"),
            Route::PortForward(pod(Some("u")))
        );
        assert_eq!(
            Route::parse("/portForward/a/%62/"),
            Route::PortForward(pod(None))
        );
    }

    #[test]
    fn odd_paths_lead_nowhere() {
        for path in [
            "/",
            "",
            "//pods",
            "/podsx",
            "/exec/a/b",
            "/exec/a/b/u/c/d",
            "/healthz/../exec/a/b/c",
            "/stats/../pods",
        ] {
            assert!(!Route::parse(path).is_served_on(Port::Secure), "{path}");
        }
    }

    #[test]
    fn open_ports_reach_no_container() {
        for path in [
            "/exec/a/b/c",
            "/attach/a/b/c",
            "/portForward/a/b",
            "/containerLogs/a/b/c",
            "/configz",
        ] {
            let route = Route::parse(path);
            assert!(
                route.is_served_on(Port::Secure) && route.is_for_debugging(),
                "{path}"
            );
            assert!(
                !route.is_served_on(Port::ReadOnly) && !route.is_served_on(Port::Health),
                "{path}"
            );
        }
    }
}
