//! `/healthz` and its individual checks.

use plimsoll_serving::reply::{self, HttpError, Response};

use super::Parameters;
use crate::provider::HealthError;

/// Runs all checks, or `only` the named one. `agent` is the result of the `syncloop` check.
pub(super) fn answer(
    agent: Result<(), HealthError>,
    only: Option<&str>,
    query: &Parameters,
) -> Result<Response, HttpError> {
    // Monitors ask for kubelet's checks by name. Its `log` check fails when logging blocks, which
    // can't happen here.
    let mut checks = vec![("ping", Ok(())), ("log", Ok(())), ("syncloop", agent)];
    checks.retain(|(name, _)| only.is_none_or(|only| only == *name));
    if checks.is_empty() {
        return Err(HttpError::not_found(
            "the checks are ping, log and syncloop\n",
        ));
    }
    checks.retain(|(name, _)| !query.all("exclude").any(|excluded| excluded == *name));
    let lines = checks.iter().map(|(name, result)| match result {
        Ok(()) => format!("[+]{name} ok\n"),
        Err(cause) => format!("[-]{name} failed: {cause}\n"),
    });
    let report: String = lines.collect();
    if checks.iter().any(|(_, result)| result.is_err()) {
        return Err(HttpError::failed(format!("{report}healthz check failed\n")));
    }
    if query.get("verbose").is_some() {
        return Ok(reply::full(
            reply::TEXT,
            format!("{report}healthz check passed\n"),
        ));
    }
    Ok(reply::full(reply::TEXT, "ok"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stuck_agent_fails_every_view_that_includes_it() {
        let send =
            |only, query| answer(Err(HealthError::NotSynced), only, &Parameters::parse(query));
        assert!(
            send(None, "")
                .unwrap_err()
                .1
                .contains("[-]syncloop failed: the first sync of the node's pods hasn't finished")
        );
        assert_eq!(send(Some("syncloop"), "").unwrap_err().0, 500);
        assert_eq!(send(Some("other"), "").unwrap_err().0, 404);
        assert!(send(Some("ping"), "").is_ok() && send(None, "exclude=syncloop").is_ok());
    }
}
