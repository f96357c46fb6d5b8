//! Gives a ClusterRole with an aggregation rule the rules of those that it selects.

use plimsoll_model::selectors::Selector;

use crate::engine::*;

pub fn start(cx: &Rc<Context>) {
    cx.on(CLUSTER_ROLES, |cx, _| cx.wake(Key::default()));
    cx.run(async |cx, _| {
        let roles: Vec<_> = cx.store.all(CLUSTER_ROLES).into_iter().map(|role| (role.json(), role)).collect();
        let aggregates = roles.iter().filter(|(whole, _)| !whole["aggregationRule"].is_null());
        all(aggregates.map(async |(whole, role)| {
            let mut rules = Vec::new();
            for selector in whole["aggregationRule"]["clusterRoleSelectors"].items() {
                let selector: Selector = serde_json::from_slice(selector.to_string().as_bytes())?;
                let parts = roles.iter().filter(|(_, part)| part.uid != role.uid && selector.matches(&part.labels));
                for rule in parts.flat_map(|(part, _)| part["rules"].items()) {
                    rules.extend((!rules.contains(rule)).then(|| rule.clone()));
                }
            }
            if whole["rules"].items() == rules {
                Ok(())
            } else {
                cx.patch(role, "", json!({"rules": rules})).await.map(drop)
            }
        }))
        .await
    });
}
