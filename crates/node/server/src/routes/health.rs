//! `/healthz` and its single checks.

use super::Parameters;
use crate::reply::{self, HttpError, Response};

pub(super) fn answer(
    agent: Result<(), crate::HealthError>,
    only: Option<&str>,
    query: &Parameters,
) -> Result<Response, HttpError> {
    // Monitors ask for kubelet's checks by name. Its `log` fails when logging blocks, which ours
    // never does.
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
    match (
        checks.iter().all(|(_, result)| result.is_ok()),
        query.get("verbose"),
    ) {
        (true, None) => Ok(reply::full(reply::TEXT, "ok")),
        (true, Some(_)) => Ok(reply::full(
            reply::TEXT,
            format!("{report}healthz check passed\n"),
        )),
        (false, _) => Err(HttpError::failed(format!("{report}healthz check failed\n"))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stuck_agent_fails_every_view_that_includes_it() {
        let ask = |only, query| {
            answer(
                Err(crate::HealthError::NotSynced),
                only,
                &Parameters::parse(query),
            )
        };
        assert!(
            ask(None, "")
                .unwrap_err()
                .1
                .contains("[-]syncloop failed: the node's pods haven't been taken over yet")
        );
        assert_eq!(ask(Some("syncloop"), "").unwrap_err().0, 500);
        assert_eq!(ask(Some("other"), "").unwrap_err().0, 404);
        assert!(ask(Some("ping"), "").is_ok() && ask(None, "exclude=syncloop").is_ok());
    }
}
