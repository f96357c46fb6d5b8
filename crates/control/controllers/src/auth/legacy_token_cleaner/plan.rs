//! Decides which legacy tokens to invalidate or delete. Whatever can't be read speaks for keeping.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use std::time::Duration;

use crate::auth::token::{accepts_account, account_key};
use crate::cache::{Object, Typed};
use crate::engine::Patch;
use crate::views::Time;
use crate::views::config_map::ConfigMap;
use crate::views::pod_secrets::PodSecrets;
use crate::views::secret::Secret;
use crate::views::service_account::ServiceAccount;

const LAST_USED: &str = "kubernetes.io/legacy-token-last-used";
const INVALID_SINCE: &str = "kubernetes.io/legacy-token-invalid-since";
const DAY_SECONDS: i64 = 24 * 3600;
const DATE_LENGTH: usize = "YYYY-MM-DD".len();

/// The clean-up period that ends now.
#[derive(Clone, Copy)]
pub struct Period {
    start: Time,
    end: Time,
}

impl Period {
    pub fn ending(now: Time, length: Duration) -> Self {
        let start = now.plus_seconds(-length.as_secs_f64().ceil() as i64);
        Self { start, end: now }
    }

    /// Whether all of that day lies before the period. `None` if the text is no date.
    fn follows(self, date: &str) -> Option<bool> {
        if date.len() != DATE_LENGTH || !date.starts_with(|it: char| it.is_ascii_digit()) {
            return None;
        }
        let midnight = Time::parse(&format!("{date}T00:00:00Z"))?;
        Some(midnight.plus_seconds(DAY_SECONDS) <= self.start)
    }

    fn today(self) -> String {
        self.end.to_string().chars().take(DATE_LENGTH).collect()
    }
}

#[derive(Debug, PartialEq)]
pub enum Action {
    Invalidate(Patch),
    Delete,
}

/// Without this, a token that has no label may still have been used in the period.
pub fn was_tracked_throughout(tracking: &ConfigMap, period: Period) -> bool {
    let since = tracking.data.get("since");
    since.and_then(|date| period.follows(date)) == Some(true)
}

/// Whether the token has existed for the whole period, with no sign of use.
pub fn is_unused(token: &Object, period: Period) -> bool {
    let last_used = token.labels.get(LAST_USED);
    token.creation_timestamp < period.start
        && !token.is_being_deleted()
        && last_used.is_none_or(|date| period.follows(date) == Some(true))
}

/// All objects are of one namespace.
pub fn plan(
    unused: &[Typed<Secret>],
    accounts: &[ServiceAccount],
    pods: &[PodSecrets],
    period: Period,
) -> Vec<(Rc<Object>, Action)> {
    let mounted: HashSet<_> = pods.iter().flat_map(PodSecrets::names).collect();
    let accounts: HashMap<_, _> = accounts
        .iter()
        .map(|account| (account.metadata.name.as_str(), account))
        .collect();
    // Only a generated token is listed in its account. One that a user made is never touched.
    let is_generated = |token: &Typed<Secret>| {
        let account = accounts.get(&*account_key(token).name);
        account.is_some_and(|account| {
            let mut listed = account.secrets.iter();
            accepts_account(token, &account.metadata.uid)
                && listed.any(|secret| secret.name == token.object.name())
        })
    };
    unused
        .iter()
        .filter(|token| is_generated(token) && !mounted.contains(token.object.name()))
        .filter_map(|token| Some((token.object.clone(), next_action(&token.object, period)?)))
        .collect()
}

fn next_action(token: &Object, period: Period) -> Option<Action> {
    match period.follows(token.label(INVALID_SINCE)) {
        Some(true) => Some(Action::Delete),
        Some(false) => None,
        None => {
            let label = (INVALID_SINCE.into(), period.today());
            Some(Action::Invalidate(Patch::Labels([label].into())))
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::cache::resource::SERVICE_ACCOUNT_TOKENS;
    use crate::testing::{NOW, typed, view, with};

    /// From noon of 2029-12-22 to noon of 2030-01-01.
    fn period() -> Period {
        let noon = NOW.plus_seconds(DAY_SECONDS / 2);
        Period::ending(noon, Duration::from_secs(10 * 24 * 3600))
    }

    fn token(changes: Value) -> Typed<Secret> {
        let metadata = json!({
            "name": "token",
            "creationTimestamp": "2020-01-01T00:00:00Z",
            "annotations": {"kubernetes.io/service-account.name": "robot"},
        });
        let whole = json!({"metadata": with(metadata, changes)});
        typed(SERVICE_ACCOUNT_TOKENS, &whole)
    }

    #[test]
    fn a_date_counts_only_if_its_whole_day_is_before_the_period() {
        for (date, expected) in [
            ("2029-12-21", true),
            ("2029-12-22", false),
            ("2029-02-30", false),
            ("20291221", false),
            ("-029-12-21", false),
            ("", false),
        ] {
            let token = token(json!({"labels": {LAST_USED: date}}));
            assert_eq!(is_unused(&token.object, period()), expected, "{date}");
            let tracking = view(&json!({"data": {"since": date}}));
            assert_eq!(was_tracked_throughout(&tracking, period()), expected);
        }
        assert!(!was_tracked_throughout(&ConfigMap::default(), period()));
    }

    #[test]
    fn a_young_or_deleted_token_is_left_alone() {
        let is_unused = |changes| is_unused(&token(changes).object, period());
        assert!(is_unused(json!({})));
        assert!(!is_unused(json!({"creationTimestamp": period().start})));
        assert!(!is_unused(json!({"deletionTimestamp": NOW})));
    }

    #[test]
    fn a_generated_token_that_no_pod_has_is_invalidated_and_later_deleted() {
        let account = json!({
            "metadata": {"name": "robot", "uid": "u"},
            "secrets": [{"name": "token"}, {"name": "mounted"}],
        });
        let pod = json!({"spec": {"volumes": [{"secret": {"secretName": "mounted"}}]}});
        let action = |changes| {
            let mut all = plan(
                &[token(changes)],
                &[view(&account)],
                &[view(&pod)],
                period(),
            );
            all.pop().map(|(_, action)| action)
        };
        let since = |date| json!({"labels": {INVALID_SINCE: date}});
        let label = [(INVALID_SINCE.into(), "2030-01-01".into())];
        let invalidate = Some(Action::Invalidate(Patch::Labels(label.into())));
        assert_eq!(action(json!({})), invalidate);
        assert_eq!(action(since("long-ago")), invalidate);
        assert_eq!(action(since("2029-12-22")), None);
        assert_eq!(action(since("2029-12-21")), Some(Action::Delete));
        for spared in [
            json!({"name": "mounted"}),
            json!({"name": "made-by-a-user"}),
            json!({"annotations": {"kubernetes.io/service-account.name": "gone"}}),
            json!({"annotations": {"kubernetes.io/service-account.uid": "earlier"}}),
        ] {
            assert_eq!(action(with(since("2020-01-01"), spared)), None);
        }
    }
}
