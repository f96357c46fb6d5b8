//! Jobs: pods that run to their end.

mod backoff;
mod expiry;
mod indexes;
mod ledger;
mod open_pods;
mod pods;
mod policy;

pub use self::expiry::start_expiry;
use self::open_pods::OpenPods;
use super::pace::Pace;
use super::{ownership, pod_set};
use crate::engine::*;

const FINALIZER: &str = "batch.kubernetes.io/job-tracking";
/// Sets a pod's key apart from a Job's. No name has a slash.
const STRAY: &str = "pod/";

pub fn start(cx: &Rc<Context>) {
    let (pace, open) = (Pace::following(cx, JOBS), Rc::new(OpenPods::default()));
    pace.follow_pods(cx, JOBS);
    let for_jobs = open.clone();
    cx.on(JOBS, move |cx, change| {
        if change.new.is_none() {
            for_jobs.forget(&change.object.uid);
            let pods = ownership::controlled(cx, change.object, PODS);
            pods.iter()
                .filter(|pod| pod.has_finalizer(FINALIZER))
                .for_each(|pod| wake_stray(cx, pod));
        }
    });
    let for_pods = open.clone();
    cx.on(PODS, move |cx, change| {
        change.new.inspect(|pod| for_pods.reopen(pod));
        change
            .new
            .into_iter()
            .filter(|pod| is_stray(cx, pod))
            .for_each(|pod| wake_stray(cx, pod))
    });
    cx.on(NAMESPACES, |cx, change| {
        if change.object.deleted.is_some() {
            cx.wake_all(cx.store.within(JOBS, change.object.name()));
        }
    });
    cx.run(async move |cx, key| match key.name.strip_prefix(STRAY) {
        Some(name) => release_stray(cx, &key.beside(name)).await,
        None => match cx
            .store
            .get(JOBS, key)
            .filter(|job| job.unreadable().is_none())
        {
            Some(job) => reconcile(cx, &job, &open, &pace).await,
            None => Ok(()),
        },
    });
}

fn wake_stray(cx: &Context, pod: &Object) {
    cx.wake(pod.key.beside(&format!("{STRAY}{}", pod.name())));
}

/// Whether it holds the finalizer for a Job that is gone, or that has let it go.
fn is_stray(cx: &Context, pod: &Object) -> bool {
    let is_job = |owner: &Owner| owner.kind == JOBS.kind && owner.api_version == JOBS.api_version;
    pod.has_finalizer(FINALIZER)
        && pod
            .controller()
            .is_none_or(|owner| is_job(owner) && cx.store.by_uid(&owner.uid).is_none())
}

async fn release_stray(cx: &Context, key: &Key) -> Outcome {
    let Some(pod) = cx.store.get(PODS, key).filter(|pod| is_stray(cx, pod)) else {
        return Ok(());
    };
    if let Some(owner) = pod.controller()
        && cx
            .live(JOBS, &key.beside(&owner.name))
            .await?
            .is_some_and(|job| job["uid"] == owner.uid)
    {
        return Ok(());
    }
    release(cx, &[pod]).await
}

async fn release(cx: &Context, pods: &[Rc<Object>]) -> Outcome {
    let patch = json!({"metadata": {"$deleteFromPrimitiveList/finalizers": [FINALIZER]}});
    all(pods
        .iter()
        .filter(|pod| pod.has_finalizer(FINALIZER))
        .map(|pod| cx.amend(pod, "", patch.clone())))
    .await
}

/// The condition with which a Job's status has finished.
pub fn ending(status: &Value) -> Option<&Value> {
    ["Complete", "Failed"]
        .into_iter()
        .find(|kind| status.is(kind))
        .map(|kind| status.condition(kind))
}

fn declare(status: &mut Value, kind: &str, state: &str, reason: &str, message: &str) {
    let condition = set_condition(status, kind, state, reason, message);
    condition["lastProbeTime"] = condition["lastTransitionTime"].clone();
}

async fn reconcile(cx: &Context, job: &Rc<Object>, open: &OpenPods, pace: &Pace) -> Outcome {
    let whole = job.json();
    let (spec, mut status) = (&whole["spec"], whole["status"].clone());
    if !["", "kubernetes.io/job-controller"].contains(&spec["managedBy"].text()) {
        return Ok(());
    }
    // A namespace that is being deleted waits for its pods first, and takes no successor for one.
    let is_closing = cx
        .store
        .named(NAMESPACES, &job.key.namespace)
        .is_some_and(|it| it.deleted.is_some());
    if ending(&status).is_some() || job.deleted.is_some() || is_closing {
        return release(cx, &open.of(cx, job)).await;
    }
    let is_member = |pod: &Object| job.selects(pod);
    ownership::adopt(cx, job, PODS, &is_member, &[FINALIZER]).await?;
    let pods = ownership::keep_matching(cx, job, open.of(cx, job), &is_member).await?;
    pace.record(cx, job, pods.len());
    let active: Vec<_> = pods.iter().filter(|pod| pod.is_active()).cloned().collect();
    let mut account = ledger::account(spec, &mut status, &pods);
    let tally = &mut account.tally;
    follow_suspension(cx, job, spec, &mut status);
    if let Some((start, limit)) = status["startTime"]
        .time()
        .zip(spec["activeDeadlineSeconds"].as_i64())
    {
        tally.is_overdue = now() >= start.saturating_add(limit);
        (!tally.is_overdue).then(|| cx.wake_at(&job.key, start.saturating_add(limit)));
    }
    let target = |status: &Value| {
        ["FailureTarget", "SuccessCriteriaMet"]
            .into_iter()
            .find(|kind| status.is(kind))
    };
    if let Some((is_success, reason, message)) =
        policy::verdict(spec, tally).filter(|_| target(&status).is_none())
    {
        declare(
            &mut status,
            if is_success {
                "SuccessCriteriaMet"
            } else {
                "FailureTarget"
            },
            "True",
            reason,
            &message,
        );
    }
    let terminating = pods
        .iter()
        .filter(|pod| pod.deleted.is_some() && !pod.pod().phase.has_ended())
        .count();
    let ready = active.iter().filter(|pod| pod.pod().is_ready).count();
    (status["active"], status["terminating"], status["ready"]) =
        (json!(active.len()), json!(terminating), json!(ready));
    let (target, is_counted) = (
        target(&status),
        pods.iter().all(|pod| !pod.has_finalizer(FINALIZER)),
    );
    if let Some(target) = target.filter(|_| active.is_empty() && terminating == 0 && is_counted) {
        return finish(cx, job, whole, status, target).await;
    }
    // The verdict and the uncounted pods must be on record before anything follows from them.
    let (spec, is_news) = (
        spec.clone(),
        !account.released.is_empty() || target.is_some(),
    );
    let pending = if is_news {
        cx.put_status(job, whole, status).await.map(|()| None)?
    } else {
        Some((whole, status))
    };
    let backoff = open.count(job, &account.newly_counted);
    release(cx, &account.released).await?;
    let mut doomed = if target.is_some() {
        active
    } else {
        pods::surplus(&spec, &account.tally, active)
    };
    doomed.truncate(pod_set::BURST);
    // Without its finalizer a pod doesn't count as failed.
    if target != Some("FailureTarget") {
        release(cx, &doomed).await?;
    }
    pod_set::delete(cx, job, &doomed).await?;
    let mut created = Ok(());
    // The pods' names follow from the Job's version, which a write of the status has moved.
    if let Some(written) = cx
        .store
        .by_uid(job.uid.as_str())
        .filter(|written| written.generation == job.generation)
        && target.is_none()
    {
        let missing = pods::missing(&spec, &account, backoff, &pods, now());
        missing
            .wait_until
            .inspect(|until| cx.wake_at(&job.key, *until));
        created = pods::create(cx, &written, &spec["template"], missing.pods).await;
    }
    match pending {
        // After an uncertain failure the Job's version must stay, so that the next try names the
        // same pods.
        Some((whole, status)) if !created.as_ref().is_err_and(pod_set::is_uncertain) => {
            cx.put_status(job, whole, status).await.and(created)
        }
        _ => created,
    }
}

fn follow_suspension(cx: &Context, job: &Object, spec: &Value, status: &mut Value) {
    let is_suspended = spec["suspend"] == true;
    if is_suspended != status.is("Suspended") {
        let (state, reason, event, message) = match is_suspended {
            true => ("True", "JobSuspended", "Suspended", "Job suspended"),
            false => ("False", "JobResumed", "Resumed", "Job resumed"),
        };
        declare(status, "Suspended", state, reason, message);
        cx.note(job, event, message.into());
    }
    // The deadline counts from the last resumption.
    if is_suspended {
        status.remove("startTime");
    } else if status["startTime"].is_null() {
        status["startTime"] = stamp(now());
    }
}

async fn finish(
    cx: &Context,
    job: &Object,
    whole: Value,
    mut status: Value,
    target: &str,
) -> Outcome {
    let (cause, is_success) = (
        status.condition(target).clone(),
        target == "SuccessCriteriaMet",
    );
    declare(
        &mut status,
        if is_success { "Complete" } else { "Failed" },
        "True",
        cause["reason"].text(),
        cause["message"].text(),
    );
    note_end(&mut status, is_success, now());
    cx.put_status(job, whole, status).await?;
    let reasons = [
        "BackoffLimitExceeded",
        "DeadlineExceeded",
        "PodFailurePolicy",
        "MaxFailedIndexesExceeded",
        "FailedIndexes",
    ];
    match reasons
        .into_iter()
        .find(|reason| cause["reason"] == *reason)
    {
        Some(reason) => cx.warn(job, reason, cause["message"].text().into()),
        None => cx.note(job, "Completed", "Job completed".into()),
    }
    Ok(())
}

/// The API server refuses any change to the start, and an end before it.
fn note_end(status: &mut Value, is_success: bool, now: i64) {
    if status["startTime"].is_null() {
        status["startTime"] = stamp(now);
    }
    let end = if status["startTime"].time() > Some(now) {
        status["startTime"].clone()
    } else {
        stamp(now)
    };
    status["completionTime"] = json!(is_success.then_some(end));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_keeps_its_start_and_ends_no_earlier() {
        let (never, now) = (json!("9999-12-31T23:59:59Z"), stamp(100));
        for (start, expected) in [
            (&never, [&never, &never]),
            (&stamp(5), [&stamp(5), &now]),
            (&Value::Null, [&now, &now]),
        ] {
            let mut status = json!({"startTime": start});
            note_end(&mut status, true, 100);
            assert_eq!([&status["startTime"], &status["completionTime"]], expected);
        }
    }
}
