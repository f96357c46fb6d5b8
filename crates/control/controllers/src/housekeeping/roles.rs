//! Gives a ClusterRole with an aggregation rule the rules of those that it selects.

use std::collections::HashSet;

use plimsoll_model::selectors::Selector;
use serde::Deserialize;

use crate::engine::*;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Role {
    aggregation_rule: Option<AggregationRule>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct AggregationRule {
    cluster_role_selectors: Vec<Selector>,
}

pub fn start(cx: &Rc<Context>) {
    cx.on(CLUSTER_ROLES, |cx, _| cx.wake(Key::default()));
    cx.run(async |cx, key| {
        let roles = cx.store.all(CLUSTER_ROLES);
        cx.rest(key, roles.len());
        all(roles.iter().map(async |role| {
            let Some(rule) = role.parse::<Role>()?.aggregation_rule else {
                return Ok(());
            };
            let rules = aggregate(role, &rule.cluster_role_selectors, &roles);
            if role.json()["rules"].items() == rules {
                return Ok(());
            }
            cx.patch(role, "", json!({"rules": rules})).await.map(drop)
        }))
        .await
    });
}

/// In the order of the selectors and then of the roles' names, each rule once.
fn aggregate(role: &Object, selectors: &[Selector], roles: &[Rc<Object>]) -> Vec<Value> {
    let selected = selectors
        .iter()
        .flat_map(|selector| roles.iter().filter(|part| selector.matches(&part.labels)));
    let (mut seen_roles, mut seen_rules, mut rules) =
        (HashSet::from([&role.uid]), HashSet::new(), Vec::new());
    for part in selected.filter(|part| seen_roles.insert(&part.uid)) {
        rules.extend(
            part.json()["rules"]
                .items()
                .iter()
                .filter(|rule| seen_rules.insert(rule.to_string()))
                .cloned(),
        );
    }
    rules
}
