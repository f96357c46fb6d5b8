//! Deleting a Job `ttlSecondsAfterFinished` after its end.

use super::ending;
use crate::engine::*;

pub fn start_expiry(cx: &Rc<Context>) {
    cx.follow(JOBS);
    cx.reconcile(JOBS, async |cx, job| {
        let whole = job.json();
        let ended =
            ending(&whole["status"]).and_then(|condition| condition["lastTransitionTime"].time());
        match ended
            .zip(whole["spec"]["ttlSecondsAfterFinished"].as_i64())
            .map(|(ended, ttl)| ended.saturating_add(ttl))
        {
            Some(due) if now() < due => cx.wake_at(&job.key, due),
            Some(_) if job.deleted.is_none() => {
                cx.delete_unchanged(job, Propagation::Foreground).await?
            }
            _ => {}
        }
        Ok(())
    });
}
