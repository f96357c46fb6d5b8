//! Deletes the pods that don't tolerate a NoExecute taint of their node, or no longer do.

use std::cell::RefCell;
use std::collections::HashMap;

use k8s_openapi::api::core::v1::Taint;
use plimsoll_model::items;
use plimsoll_model::selectors::tolerates;

use super::taints;
use crate::engine::*;

/// Each node's NoExecute taints, with the time from which each counts.
type Tainted = HashMap<Rc<str>, Vec<(Taint, i64)>>;

pub fn start(cx: &Rc<Context>) {
    let tainted = Rc::new(RefCell::new(Tainted::new()));
    let (kept, known) = (tainted.clone(), tainted.clone());
    cx.on(NODES, move |cx, change| {
        let (name, mut tainted) = (&change.object.key.name, kept.borrow_mut());
        let before = tainted.remove(name).unwrap_or_default();
        let since = |taint: &Taint| {
            let first_seen = before.iter().find(|(other, _)| other == taint).map_or_else(now, |(_, at)| *at);
            taint.time_added.as_ref().map_or(first_seen, |added| added.0.as_second())
        };
        let present = change.new.into_iter().flat_map(|node| taints(node)).filter(|taint| taint.effect == "NoExecute");
        let present: Vec<_> = present.map(|taint| (since(&taint), taint)).map(|(at, taint)| (taint, at)).collect();
        if !present.is_empty() {
            if present != before {
                cx.wake_all(cx.store.on_node(name));
            }
            tainted.insert(name.clone(), present);
        }
    });
    cx.on(PODS, move |cx, change| {
        change.new.filter(|pod| known.borrow().contains_key(&*pod.pod().node)).inspect(|pod| cx.wake(pod.key.clone()));
    });
    cx.reconcile(PODS, async move |cx, pod| {
        let due = tainted
            .borrow()
            .get(&*pod.pod().node)
            .and_then(|taints| taints.iter().filter_map(|it| deadline(pod, it)).min());
        match due.filter(|_| pod.deleted.is_none()) {
            Some(due) if now() < due => cx.wake_at(&pod.key, due),
            Some(_) => {
                let mut status = json!({});
                set_condition(
                    &mut status,
                    "DisruptionTarget",
                    "True",
                    "DeletionByTaintManager",
                    "Taint manager: deleting due to NoExecute taint",
                );
                cx.amend(pod, "/status", json!({"status": status})).await?;
                cx.delete(pod).await?;
                cx.note(pod, "TaintManagerEviction", format!("Marking for deletion Pod {}", pod.key));
            }
            None => {}
        }
        Ok(())
    });
}

/// `None` if the pod tolerates the taint for ever.
fn deadline(pod: &Object, (taint, since): &(Taint, i64)) -> Option<i64> {
    let mut tolerations = items(&pod.pod().shape.tolerations).iter();
    match tolerations.find(|toleration| tolerates(std::slice::from_ref(toleration), taint)) {
        Some(toleration) => Some(pod.created.max(*since).saturating_add(toleration.toleration_seconds?)),
        None => Some(i64::MIN),
    }
}
