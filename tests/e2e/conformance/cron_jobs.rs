//! CronJobs' concurrency policies and suspension.
//!
//! No test waits for the clock. Each gives its CronJob a time in the recent past, which the
//! controller then catches up on.

use jiff::Timestamp;

use super::support::*;
use crate::harness::*;

struct CronJob<'a> {
    ns: &'a Namespace<'a>,
    name: &'static str,
    path: String,
    /// The minute of its creation, counted from 1970.
    created: i64,
}

/// The spec of a CronJob that runs hourly, at the same minute of the hour as `minute`.
pub fn hourly(minute: i64) -> Value {
    json!({
        "schedule": format!("{} * * * *", minute % 60),
        "timeZone": "Etc/UTC",
        "jobTemplate": {"spec": {"template": template(one_shot("job", IDLE))}},
    })
}

impl<'a> CronJob<'a> {
    /// Creates a CronJob that was due 10 minutes ago.
    fn overdue(ns: &'a Namespace, name: &'static str, spec: Value) -> Self {
        let api = &ns.sandbox.api;
        let created = Timestamp::now().as_second() / 60;
        let collection = ns.collection("batch", "cronjobs");
        let spec = hourly(created - 10).with(spec);
        api.post(&collection, &owned(ns, name, spec));
        let path = format!("{collection}/{name}");
        let last = Timestamp::from_second((created - 20) * 60).unwrap();
        let status = json!({"status": {"lastScheduleTime": last.to_string()}});
        api.merge(&format!("{path}/status"), status);
        Self {
            ns,
            name,
            path,
            created,
        }
    }

    /// Makes it due a second time, 5 minutes ago.
    fn fall_due_again(&self) {
        let api = &self.ns.sandbox.api;
        api.merge(&self.path, json!({"spec": hourly(self.created - 5)}));
        // After a change of the schedule alone, upstream sleeps until the next time in the future.
        api.merge(&self.path, annotation("due", "again"));
    }

    /// The name of the Job for the run that was due so many minutes ago.
    fn job(&self, minutes_ago: i64) -> String {
        format!("{}-{}", self.name, self.created - minutes_ago)
    }

    /// Waits until the status lists the Jobs of just these runs as active.
    #[track_caller]
    fn runs(&self, minutes_ago: &[i64]) {
        let wanted: Vec<_> = minutes_ago.iter().map(|&ago| self.job(ago)).collect();
        let has_them = |cron: &Value| {
            let active = cron["status"]["active"].items().iter();
            let mut active: Vec<_> = active.map(|job| job["name"].text()).collect();
            active.sort_unstable();
            active == wanted
        };
        let collection = self.ns.collection("batch", "cronjobs");
        let api = &self.ns.sandbox.api;
        api.wait(&collection, self.name, "its active Jobs", has_them);
    }
}

impl Drop for CronJob<'_> {
    fn drop(&mut self) {
        let options = json!({"propagationPolicy": "Background"});
        _ = block_on(self.ns.sandbox.api.client.delete(&self.path, &options));
    }
}

fn jobs(ns: &Namespace) -> Vec<Value> {
    ns.sandbox.api.list(&ns.collection("batch", "jobs"))
}

/// Upstream: CronJob AllowConcurrent
#[test]
fn allow_runs_two_jobs_at_once() {
    let ns = Namespace::shared();
    let cron = CronJob::overdue(&ns, "cron", json!({"concurrencyPolicy": "Allow"}));
    cron.runs(&[10]);
    cron.fall_due_again();
    cron.runs(&[10, 5]);
    assert_eq!(names(&jobs(&ns)), [cron.job(10), cron.job(5)]);
    ready_pods(&ns, 2);
}

/// Upstream: CronJob ForbidConcurrent
#[test]
fn forbid_holds_the_next_job_back_while_one_runs() {
    let ns = Namespace::shared();
    let cron = CronJob::overdue(&ns, "cron", json!({"concurrencyPolicy": "Forbid"}));
    cron.runs(&[10]);
    ready_pods(&ns, 1);
    cron.fall_due_again();
    ns.event("cron", "JobAlreadyActive", "");
    assert_eq!(names(&jobs(&ns)), [cron.job(10)]);

    let first = format!("{}/{}", ns.collection("batch", "jobs"), cron.job(10));
    ns.sandbox.api.delete(&first);
    cron.runs(&[5]);
}

/// Upstream: CronJob ReplaceConcurrent
#[test]
fn replace_ends_the_running_job_for_the_next() {
    let ns = Namespace::shared();
    let cron = CronJob::overdue(&ns, "cron", json!({"concurrencyPolicy": "Replace"}));
    cron.runs(&[10]);
    let first = ready_pods(&ns, 1).remove(0);
    cron.fall_due_again();
    cron.runs(&[5]);
    assert_eq!(names(&jobs(&ns)), [cron.job(5)]);
    ns.gone(first.name());
    ready_pods(&ns, 1);
}

/// Upstream: CronJob Suspend
#[test]
fn a_suspended_cron_job_starts_nothing_until_it_is_resumed() {
    let ns = Namespace::shared();
    let suspended = CronJob::overdue(&ns, "suspended", json!({"suspend": true}));
    // This one falls due later. By the time its pod runs, the controller has seen both.
    let witness = CronJob::overdue(&ns, "witness", json!({}));
    witness.runs(&[10]);
    ready_pods(&ns, 1);
    assert_eq!(names(&jobs(&ns)), [witness.job(10)]);

    let resume = json!({"spec": {"suspend": false}});
    ns.sandbox.api.merge(&suspended.path, resume);
    suspended.runs(&[10]);
}
