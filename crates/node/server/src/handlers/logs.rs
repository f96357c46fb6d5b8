//! `/containerLogs`, which serves `kubectl logs`.

use std::time::Duration;

use futures::{FutureExt, TryStreamExt};
use http::StatusCode;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::{ContainerState, PodStatus};
use plimsoll_node_logs::LogOptions;
use plimsoll_serving::reply::{self, HttpError, Response};

use super::pods::{self, runtime_id};
use super::{Parameters, Server};
use crate::route::PodName;

/// A container shows as running before its program has written anything. So that `kubectl logs`
/// right after `kubectl wait` shows something, a request waits for the first output until the
/// container is this old.
const FIRST_OUTPUT_WAIT: Duration = Duration::from_secs(1);

/// Why a container has no log to show. Scripts match these messages, so they are kubelet's.
#[derive(Debug, thiserror::Error)]
enum NoLog<'a> {
    #[error("{0} is not available")]
    NoStatus(ContainerRef<'a>),
    #[error("previous terminated {0} not found")]
    NoPreviousRun(ContainerRef<'a>),
    #[error("{0} is terminated")]
    Terminated(ContainerRef<'a>),
    #[error("{0} is waiting to start: {1}")]
    Waiting(ContainerRef<'a>, &'a str),
    #[error("{0} is waiting to start - no logs yet")]
    NotStarted(ContainerRef<'a>),
}

#[derive(Clone, Copy, Debug)]
struct ContainerRef<'a> {
    pod: &'a str,
    name: &'a str,
}

impl std::fmt::Display for ContainerRef<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "container {:?} in pod {:?}", self.name, self.pod)
    }
}

pub(super) async fn answer(
    server: &Server,
    pod: &PodName,
    name: &str,
    query: &Parameters,
) -> Result<Response, HttpError> {
    let wanted = parse(query, Timestamp::now())?;
    let mut views = pods::find(server, pod)?;
    let view = views.borrow().clone();
    if !pods::has_container(&view.pod, name) {
        return Err(HttpError::not_found(format!(
            "container {name:?} not found in pod {:?}",
            pod.name
        )));
    }
    let id = container_id_for_logs(&view.status, &pod.name, name, query.flag("previous"))
        .map_err(|error| HttpError::bad_request(error.to_string()))?
        .to_owned();

    let unavailable = |cause: &str| {
        HttpError::not_found(format!(
            "unable to retrieve container logs for {id}: {cause}"
        ))
    };
    let call = server.runtime.inspect_container(&id, false);
    let response = server.with_runtime_timeout(call).await?;
    let response = response.map_err(|error| unavailable(&error.to_string()))?;
    let status = response.status.unwrap_or_default();
    let path = status.log_path;
    if !wanted.follow && status.finished_at == 0 {
        let started = Timestamp::from_nanosecond(status.started_at.into()).unwrap_or_default();
        let age = Timestamp::now().duration_since(started).unsigned_abs();
        let left = FIRST_OUTPUT_WAIT.saturating_sub(age);
        let _ = tokio::time::timeout(
            left,
            plimsoll_node_logs::wait_for_first_output(path.as_ref()),
        )
        .await;
    }

    let name = name.to_owned();
    let followed = id.clone();
    let exited = async move {
        // An error means that the pod is gone, which ends its containers too.
        let _ = views
            .wait_for(|view| pods::running_id(&view.status, &name) != Some(&followed))
            .await;
    };
    let text = plimsoll_node_logs::read(path.as_ref(), wanted, exited.boxed()).await;
    let frames = text
        .map_err(|error| unavailable(&format!("{path}: {error}")))?
        .map_ok(|text| Frame::data(text.into()));
    Ok(reply::streamed(
        reply::TEXT,
        StreamBody::new(frames).boxed_unsync(),
    ))
}

/// Reads the log options in a request's query.
fn parse(query: &Parameters, now: Timestamp) -> Result<LogOptions, HttpError> {
    let invalid = |message| HttpError(StatusCode::UNPROCESSABLE_ENTITY, message);
    let number = |name, least: u64| {
        let parse = |text: &str| text.parse::<u64>().ok().filter(|number| *number >= least);
        let error = |text| {
            invalid(format!(
                "{name} must be a whole number of at least {least}, not {text:?}"
            ))
        };
        query
            .get(name)
            .map(|text| parse(text).ok_or_else(|| error(text)))
            .transpose()
    };
    let since = match (number("sinceSeconds", 1)?, query.get("sinceTime")) {
        (Some(_), Some(_)) => {
            return Err(invalid(
                "give at most one of sinceSeconds and sinceTime".into(),
            ));
        }
        (Some(seconds), None) => now
            .checked_sub(SignedDuration::from_secs(
                seconds.try_into().unwrap_or(i64::MAX),
            ))
            .ok(),
        (None, Some(text)) => Some(
            text.parse()
                .map_err(|_| invalid(format!("sinceTime {text:?} isn't RFC 3339")))?,
        ),
        (None, None) => None,
    };
    if query.get("stream").is_some_and(|stream| stream != "All") {
        return Err(invalid("stream: only All is supported".into()));
    }
    Ok(LogOptions {
        follow: query.flag("follow"),
        tail_lines: number("tailLines", 0)?,
        since,
        timestamps: query.flag("timestamps"),
        limit_bytes: number("limitBytes", 1)?,
    })
}

/// Returns the ID of the container's run whose log is meant: the newest that exists, or with
/// `previous` the last one that terminated before it.
fn container_id_for_logs<'a>(
    status: &'a PodStatus,
    pod: &'a str,
    name: &'a str,
    previous: bool,
) -> Result<&'a str, NoLog<'a>> {
    let named = ContainerRef { pod, name };
    let container = pods::container_status(status, name).ok_or(NoLog::NoStatus(named))?;
    let terminated = |state: &'a Option<ContainerState>| state.as_ref()?.terminated.as_ref();
    let current = terminated(&container.state);
    let last = terminated(&container.last_state);
    let last_id = last.and_then(|run| runtime_id(&run.container_id));
    if previous {
        return last_id.ok_or(NoLog::NoPreviousRun(named));
    }
    let current_id =
        pods::running_id(status, name).or(current.and_then(|run| runtime_id(&run.container_id)));
    let reason = container
        .state
        .as_ref()
        .and_then(|state| state.waiting.as_ref()?.reason.as_deref());
    current_id.or(last_id).ok_or(match reason {
        _ if current.or(last).is_some() => NoLog::Terminated(named),
        Some("ErrImagePull") => NoLog::Waiting(named, "image can't be pulled"),
        Some("ImagePullBackOff") => NoLog::Waiting(named, "trying and failing to pull image"),
        Some(reason) => NoLog::Waiting(named, reason),
        None => NoLog::NotStarted(named),
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn chosen(state: Value, last: Value, previous: bool) -> String {
        let container =
            json!({"name": "c", "containerID": "cri://new", "state": state, "lastState": last});
        let status = serde_json::from_value(json!({"initContainerStatuses": [container]})).unwrap();
        container_id_for_logs(&status, "p", "c", previous)
            .map_or_else(|error| error.to_string(), Into::into)
    }

    #[test]
    fn the_newest_run_that_exists_is_chosen() {
        let ended = |id: &str| json!({"terminated": {"containerID": id}});
        let waiting = json!({"waiting": {"reason": "PodInitializing"}});
        assert_eq!(
            chosen(json!({"running": {}}), ended("cri://old"), false),
            "new"
        );
        assert_eq!(
            chosen(json!({"running": {}}), ended("cri://old"), true),
            "old"
        );
        assert_eq!(chosen(ended("cri://new"), ended("cri://old"), false), "new");
        assert_eq!(chosen(waiting.clone(), ended("cri://old"), false), "old");
        assert_eq!(
            chosen(waiting, json!({}), false),
            r#"container "c" in pod "p" is waiting to start: PodInitializing"#
        );
        assert_eq!(
            chosen(ended(""), json!({}), false),
            r#"container "c" in pod "p" is terminated"#
        );
        assert_eq!(
            chosen(ended("a"), json!({}), true),
            r#"previous terminated container "c" in pod "p" not found"#
        );
    }

    #[test]
    fn a_bad_query_names_its_parameter() {
        let parse = |query| {
            parse(
                &Parameters::parse(query),
                Timestamp::from_second(100).unwrap(),
            )
        };
        let good = parse("follow=true&timestamps=false&tailLines=0&sinceSeconds=40").unwrap();
        let since = Timestamp::from_second(60).ok();
        assert_eq!(
            good,
            LogOptions {
                follow: true,
                tail_lines: Some(0),
                since,
                ..LogOptions::default()
            }
        );
        assert_eq!(
            parse("sinceSeconds=9223372036854775807").unwrap().since,
            None
        );
        for bad in [
            "tailLines=-1",
            "limitBytes=0",
            "sinceTime=noon",
            "sinceSeconds=1&sinceTime=x",
            "stream=Stderr",
        ] {
            assert!(
                parse(bad)
                    .unwrap_err()
                    .1
                    .contains(bad.split('=').next().unwrap()),
                "{bad}"
            );
        }
    }
}
