//! Answers a request once it has been authorised. Each group of routes has a file here.

mod health;
mod logs;
mod pods;
mod proxy;
mod stats;
mod streams;

use std::sync::Arc;

use http::StatusCode;
use plimsoll_cri::RuntimeClient;
use plimsoll_node_config::NodeSettings;
use plimsoll_node_stats::StatsProvider;
use plimsoll_serving::reply::{self, HttpError, Request, Response};

use crate::provider::PodProvider;
use crate::route::{Port, Route};

/// What the handlers work with.
pub(crate) struct Server {
    pub settings: Arc<NodeSettings>,
    pub runtime: RuntimeClient,
    pub node: Arc<dyn PodProvider>,
    pub stats: Arc<StatsProvider>,
}

impl Server {
    /// Awaits a call to the runtime for at most `runtimeRequestTimeout`.
    async fn with_runtime_timeout<T>(&self, call: impl Future<Output = T>) -> Result<T, HttpError> {
        let limit = self.settings.runtime_request_timeout;
        tokio::time::timeout(limit, call).await.map_err(|_| {
            let message = format!("the runtime gave no answer in {limit:?}");
            HttpError(StatusCode::GATEWAY_TIMEOUT, message)
        })
    }
}

/// Checks that the route is served on this port and takes this method, and calls its handler.
pub(crate) async fn answer(
    server: &Server,
    port: Port,
    route: Route,
    request: Request,
) -> Result<Response, HttpError> {
    let not_found = || HttpError::not_found("404 page not found\n");
    if !route.is_served_on(port) {
        return Err(not_found());
    }
    if route.is_for_debugging() && !server.settings.enable_debugging_handlers {
        return Err(HttpError(
            StatusCode::METHOD_NOT_ALLOWED,
            "Debug endpoints are disabled.\n".into(),
        ));
    }
    if !route.allows_method(request.method()) {
        return Err(HttpError(
            StatusCode::METHOD_NOT_ALLOWED,
            format!("this path takes no {}\n", request.method()),
        ));
    }
    let query = Parameters::parse(request.uri().query().unwrap_or_default());
    let url = match route {
        Route::Unknown(_) => return Err(not_found()),
        Route::Health(check) => {
            return health::answer(server.node.health(), check.as_deref(), &query);
        }
        Route::Pods => return pods::list(server),
        Route::Summary => return stats::summary(server, &query).await,
        Route::Metrics(endpoint) => return stats::metrics(server, endpoint).await,
        Route::Config => {
            return Ok(reply::full(
                reply::JSON,
                server.settings.configz().to_owned(),
            ));
        }
        Route::Logs(pod, container) => return logs::answer(server, &pod, &container, &query).await,
        Route::Exec(pod, container) => streams::exec(server, &pod, &container, &query).await?,
        Route::Attach(pod, container) => streams::attach(server, &pod, &container, &query).await?,
        Route::PortForward(pod) => streams::port_forward(server, &pod, &query).await?,
    };
    proxy::forward(request, &url).await.map_err(|cause| {
        HttpError(
            StatusCode::BAD_GATEWAY,
            format!("can't reach the runtime's streaming server: {cause}"),
        )
    })
}

/// The parameters of a request's query. A name may appear more than once.
struct Parameters(Vec<(String, String)>);

impl Parameters {
    fn parse(query: &str) -> Self {
        Self(
            form_urlencoded::parse(query.as_bytes())
                .into_owned()
                .collect(),
        )
    }

    fn all(&self, name: &'static str) -> impl Iterator<Item = &str> {
        self.0
            .iter()
            .filter(move |(key, _)| key == name)
            .map(|(_, value)| value.as_str())
    }

    fn get(&self, name: &'static str) -> Option<&str> {
        self.all(name).next()
    }

    /// Reads a boolean parameter. Kubernetes takes any value but `0` and `false` as true.
    fn flag(&self, name: &'static str) -> bool {
        self.get(name)
            .is_some_and(|value| value != "0" && !value.eq_ignore_ascii_case("false"))
    }
}
