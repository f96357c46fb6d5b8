//! Answers a request that has been let in.

mod health;
mod logs;
mod pods;
mod proxy;
mod stats;
mod streams;

use http::StatusCode;

use crate::Server;
use crate::reply::{self, HttpError, Request, Response};
use crate::route::{Port, Route};

pub(crate) async fn answer(
    server: &Server,
    port: Port,
    route: Route,
    request: Request,
) -> Result<Response, HttpError> {
    let not_found = || HttpError::not_found("404 page not found\n");
    if !route.is_on(port) {
        return Err(not_found());
    }
    if route.is_for_debugging() && !server.settings.enable_debugging_handlers {
        return Err(HttpError(
            StatusCode::METHOD_NOT_ALLOWED,
            "Debug endpoints are disabled.\n".into(),
        ));
    }
    if !route.takes(request.method()) {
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
        Route::Metrics(page) => return stats::metrics(server, page).await,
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

/// A request's query, in which a name may repeat.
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

    /// Kubernetes takes any value but `0` and `false` for yes.
    fn flag(&self, name: &'static str) -> bool {
        self.get(name)
            .is_some_and(|value| value != "0" && !value.eq_ignore_ascii_case("false"))
    }
}
