//! Recognises the partings that are about CronJobs and Jobs.

use super::*;

pub fn of_schedule(differences: &[Difference], [ours, upstream]: &[View; 2]) -> Option<Intended> {
    differences
        .iter()
        .find(|it| it.path.ends_with(".status.lastScheduleTime"))?;
    let (ours, theirs) = pairs(ours, upstream, "CronJob").next()?;
    let is = |label: &str| ours["metadata"]["labels"][label] == "true";
    if is("irregular") && last_time(ours) > last_time(theirs) {
        return Some(IRREGULAR_SCHEDULE);
    }
    let time: Option<jiff::Timestamp> = last_time(ours).parse().ok();
    let job = time.map(|time| format!("{}-{}", ours.name(), time.as_second() / 60));
    if last_time(ours) > last_time(theirs)
        && job.is_some_and(|it| upstream.objects.get("Job", &it).is_some())
    {
        return Some(UNRECORDED_RUN);
    }
    is("oddChange").then_some(ODD_CLOCK_CHANGE)
}

/// Whether upstream has started a Job for a schedule that was just edited, and has an older Job that
/// it may have been trying to create.
pub fn has_caught_up_while_retrying([ours, upstream]: &[View; 2], played: &[Step]) -> bool {
    let is_edited = matches!(last_step(played), Some(Step::Patch(_, _, it)) if it["spec"]["schedule"].is_string());
    pairs(ours, upstream, "CronJob").any(|(own, theirs)| {
        let is_unlisted = |job: &Value| {
            let mut active = theirs["status"]["active"].items().iter();
            job.name().starts_with(theirs.name()) && !active.any(|it| it["name"] == job.name())
        };
        is_edited
            && last_time(own) < last_time(theirs)
            && upstream.objects.of_kind("Job").any(is_unlisted)
    })
}

fn last_time(cron_job: &Value) -> &str {
    cron_job["status"]["lastScheduleTime"].text()
}

pub fn holds_a_pod_of_a_deleted_namespace(view: &View) -> bool {
    let is_held = |pod: &Value| {
        let finalizers = pod["metadata"]["finalizers"].items();
        finalizers.contains(&json!("batch.kubernetes.io/job-tracking"))
    };
    view.objects.of_kind("Namespace").any(is_deleted) && view.objects.of_kind("Pod").any(is_held)
}

/// A Job that counts its deleted pods as failed may then expire.
pub fn has_lost_a_job_of_a_deleted_namespace(view: &View) -> bool {
    let mut gone = view.deleted.iter();
    view.objects.of_kind("Namespace").any(is_deleted)
        && view.objects.of_kind("Pod").any(is_deleted)
        && gone.any(|key| key.starts_with("Job/"))
}
