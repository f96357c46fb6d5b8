//! When the change happened that a Service's endpoints now show. kube-proxy measures from that time
//! how long its rules took to follow.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use crate::cache::Object;
use crate::cache::resource::SERVICES;
use crate::engine::Context;
use crate::views::{ObjectMeta, Time};
use plimsoll_model::Uid;

pub const ANNOTATION: &str = "endpoints.kubernetes.io/last-change-trigger-time";

/// For each Service, the latest change of readiness among its pods that has been published.
#[derive(Default)]
pub struct TriggerTimes(RefCell<HashMap<Uid, Time>>);

impl TriggerTimes {
    pub fn watching(cx: &Rc<Context>) -> Rc<Self> {
        let times = Rc::new(Self::default());
        let shared = times.clone();
        cx.on_change(SERVICES, move |_, change| {
            if change.new.is_none() {
                shared.0.borrow_mut().remove(&change.object.uid);
            }
        });
        times
    }

    /// The Service's creation at first, and then the earliest change of readiness since the last
    /// call. `None` if something else has changed. `pods` are all of the namespace's.
    pub fn advance(&self, service: &Object, pods: &[Rc<Object>]) -> Option<Time> {
        let selected = pods.iter().filter(|pod| service.selects(pod));
        let changes = selected.map(|pod| pod.pod().ready_transition_time);
        let latest = changes.clone().max().unwrap_or_default();
        match self.0.borrow_mut().insert(service.uid.clone(), latest) {
            None => Some(service.creation_timestamp),
            Some(published) => changes.filter(|time| *time > published).min(),
        }
    }
}

/// Sets the annotation on an object that is written anyway. An earlier time must not stay on it.
pub fn annotate(metadata: &mut ObjectMeta, time: Option<Time>) {
    match time {
        Some(time) => metadata.set_annotation(ANNOTATION, time.to_string()),
        None => drop(metadata.annotations.remove(ANNOTATION)),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::cache::resource::PODS;
    use crate::network::backends::fixtures::service;
    use crate::testing;

    #[test]
    fn it_is_the_creation_and_then_the_earliest_new_change_of_readiness() {
        let at = |second: u8| format!("2026-01-01T00:00:0{second}Z");
        let service = service(json!({"metadata": {"creationTimestamp": at(0)}}));
        let pod = |second| {
            let ready =
                json!({"type": "Ready", "status": "True", "lastTransitionTime": at(second)});
            let metadata = json!({"labels": {"app": "web"}});
            testing::object(
                PODS,
                &json!({"metadata": metadata, "status": {"conditions": [ready]}}),
            )
        };
        let times = TriggerTimes::default();
        let advance = |pods: &[Rc<Object>]| {
            times
                .advance(&service.object, pods)
                .map(|it| it.to_string())
        };
        assert_eq!(advance(&[pod(1)]), Some(at(0)));
        assert_eq!(advance(&[pod(1), pod(5), pod(3)]), Some(at(3)));
        assert_eq!(advance(&[pod(1), pod(5)]), None);
    }
}
