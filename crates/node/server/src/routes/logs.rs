//! `/containerLogs`.

use std::time::Duration;

use futures::{FutureExt, TryStreamExt};
use http::StatusCode;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::{ContainerState, PodStatus};

use plimsoll_node_logs::Query;

use super::pods::{self, runtime_id};
use super::{Parameters, streams};
use crate::Server;
use crate::reply::{self, HttpError, Response};
use crate::route::PodName;

/// A container shows as running before its program has had a turn. So that `kubectl wait` followed
/// by `kubectl logs` shows something, a read waits for the first output until the container is this
/// old.
const FIRST_WORDS: Duration = Duration::from_secs(1);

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
    let id = choose(&view.status, &pod.name, name, query.flag("previous"))
        .map_err(HttpError::bad_request)?
        .to_owned();

    let lost = |cause: &str| {
        HttpError::not_found(format!(
            "unable to retrieve container logs for {id}: {cause}"
        ))
    };

    let reply = streams::in_time(server, server.runtime.inspect_container(&id, false)).await?;
    let status = reply
        .map_err(|error| lost(&error.to_string()))?
        .status
        .unwrap_or_default();
    let path = status.log_path;
    if !wanted.follow && status.finished_at == 0 {
        let started = Timestamp::from_nanosecond(status.started_at.into()).unwrap_or_default();
        let left =
            FIRST_WORDS.saturating_sub(Timestamp::now().duration_since(started).unsigned_abs());
        let _ = tokio::time::timeout(left, plimsoll_node_logs::first_output(path.as_ref())).await;
    }

    let (name, followed) = (name.to_owned(), id.clone());
    let exited = async move {
        // An error means that the pod is gone, which ends its containers too.
        let _ = views
            .wait_for(|view| pods::running_id(&view.status, &name) != Some(&followed))
            .await;
    };
    let text = plimsoll_node_logs::read(path.as_ref(), wanted, exited.boxed()).await;
    let frames = text
        .map_err(|error| lost(&format!("{path}: {error}")))?
        .map_ok(|text| Frame::data(text.into()));
    Ok(reply::streamed(
        reply::TEXT,
        StreamBody::new(frames).boxed_unsync(),
    ))
}

fn parse(query: &Parameters, now: Timestamp) -> Result<Query, HttpError> {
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
    Ok(Query {
        follow: query.flag("follow"),
        tail_lines: number("tailLines", 0)?,
        since,
        timestamps: query.flag("timestamps"),
        limit_bytes: number("limitBytes", 1)?,
    })
}

/// The run of a container whose log is meant. Scripts match these messages, so they are the ones
/// that kubelet gives.
fn choose<'a>(
    status: &'a PodStatus,
    pod: &str,
    name: &str,
    previous: bool,
) -> Result<&'a str, String> {
    let subject = format!("container {name:?} in pod {pod:?}");
    let container = pods::container_status(status, name)
        .ok_or_else(|| format!("{subject} is not available"))?;
    let ended = |state: &'a Option<ContainerState>| state.as_ref()?.terminated.as_ref();
    let (current, last) = (ended(&container.state), ended(&container.last_state));
    let last_id = last.and_then(|run| runtime_id(&run.container_id));
    if previous {
        return last_id.ok_or_else(|| format!("previous terminated {subject} not found"));
    }
    let current_id =
        pods::running_id(status, name).or(current.and_then(|run| runtime_id(&run.container_id)));
    let reason = container
        .state
        .as_ref()
        .and_then(|state| state.waiting.as_ref()?.reason.as_deref());
    current_id.or(last_id).ok_or_else(|| match reason {
        _ if current.or(last).is_some() => format!("{subject} is terminated"),
        Some("ErrImagePull") => format!("{subject} is waiting to start: image can't be pulled"),
        Some("ImagePullBackOff") => {
            format!("{subject} is waiting to start: trying and failing to pull image")
        }
        Some(reason) => format!("{subject} is waiting to start: {reason}"),
        None => format!("{subject} is waiting to start - no logs yet"),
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
        choose(&status, "p", "c", previous).map_or_else(|message| message, Into::into)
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
            Query {
                follow: true,
                tail_lines: Some(0),
                since,
                ..Query::default()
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
