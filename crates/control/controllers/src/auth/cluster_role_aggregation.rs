//! Gives a ClusterRole that has an aggregation rule the rules of the roles that it selects.

use std::collections::{BTreeMap, HashSet};
use std::rc::Rc;

use plimsoll_model::selectors::Selector;

use crate::cache::resource::CLUSTER_ROLES;
use crate::cache::{Key, Typed, Update};
use crate::engine::{Context, concurrently};
use crate::error::Result;
use crate::views::cluster_role::ClusterRole;

/// Upstream's name. If it takes over, it removes only the rules that this manager owns.
const FIELD_MANAGER: &str = "clusterrole-aggregation-controller";

pub fn start(cx: &Rc<Context>) {
    // Any role may be selected by any other, so one key stands for all.
    cx.on_change(CLUSTER_ROLES, |cx, _| cx.enqueue(Key::default()));
    cx.run_keys(reconcile);
}

async fn reconcile(cx: &Context, key: &Key) -> Result {
    let objects = cx.cache.list(CLUSTER_ROLES);
    cx.throttle(key, objects.len());
    let roles = objects.iter().map(Typed::new).collect::<Result<Vec<_>>>()?;
    concurrently(roles.iter().map(async |role| match plan(role, &roles)? {
        // Applying no rules would leave those that another manager wrote.
        Some(update) if update.wanted.rules.is_empty() => cx.update_by_patch(&update, "").await,
        Some(update) => {
            let fields = BTreeMap::from([("rules", &update.wanted.rules)]);
            cx.apply(&role.object, FIELD_MANAGER, &fields).await
        }
        None => Ok(()),
    }))
    .await
}

/// The rules come in the order of the selectors and then of the roles' names, each rule once.
fn plan(
    role: &Typed<ClusterRole>,
    all: &[Typed<ClusterRole>],
) -> Result<Option<Update<ClusterRole>>> {
    let Some(aggregation) = &role.aggregation_rule else {
        return Ok(None);
    };
    let mut seen_roles = HashSet::from([&role.object.uid]);
    let mut seen_rules = HashSet::new();
    let mut rules = Vec::new();
    for selector in &aggregation.cluster_role_selectors {
        let selector = Selector::from(selector.clone());
        for other in all {
            if !selector.matches(&other.object.labels) || !seen_roles.insert(&other.object.uid) {
                continue;
            }
            for rule in &other.rules {
                if seen_rules.insert(rule.canonical_text()?) {
                    rules.push(rule.clone());
                }
            }
        }
    }
    Ok(role.edit(|role| role.rules = rules))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::testing;

    fn role(
        name: &str,
        tier: &str,
        verbs: &[&str],
        selects: Option<&[&str]>,
    ) -> Typed<ClusterRole> {
        let by_tier = |tier| json!({"matchLabels": {"tier": tier}});
        let selectors = selects.map(|tiers| Vec::from_iter(tiers.iter().map(by_tier)));
        let role = json!({
            "metadata": {"name": name, "uid": name, "labels": {"tier": tier}},
            "aggregationRule": selectors.map(|it| json!({"clusterRoleSelectors": it})),
            "rules": rules(verbs),
        });
        testing::typed(CLUSTER_ROLES, &role)
    }

    fn rules(verbs: &[&str]) -> Value {
        verbs
            .iter()
            .map(|verb| json!({"verbs": [verb], "future": 1}))
            .collect()
    }

    #[test]
    fn a_role_gets_each_rule_of_the_others_that_it_selects_once() {
        // Each case: its rules, the tiers that it selects, and its new rules.
        type Names<'a> = &'a [&'a str];
        let cases: [(Names, Option<Names>, Option<Names>); 5] = [
            (&["own"], None, None),
            (&[], Some(&["2", "1"]), Some(&["list", "watch", "get"])),
            (&["get", "list"], Some(&["1"]), None),
            (&["own"], Some(&["1"]), Some(&["get", "list"])),
            (&["own"], Some(&["none"]), Some(&[])),
        ];
        for (own, selects, expected) in cases {
            let all = [
                role("a", "1", &["get", "list"], None),
                role("b", "2", &["list", "watch"], None),
                role("sum", "1", own, selects),
            ];
            let update = plan(&all[2], &all).unwrap();
            let written = update.map(|update| testing::written(&update)["rules"].take());
            assert_eq!(written, expected.map(rules), "{own:?} {selects:?}");
        }
    }
}
