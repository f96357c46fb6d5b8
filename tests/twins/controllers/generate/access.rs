//! Service accounts and their tokens, the published authority, and aggregated roles.

use super::*;

pub fn any(dice: &Dice) -> Subject {
    let first = vec![create(role(dice)), create(role(dice)), create(token(dice))];
    Subject::new(first, 1, |dice| [accounts(dice), roles(dice)].concat())
}

fn accounts(dice: &Dice) -> Vec<Step> {
    let authority = named("ConfigMap", "kube-root-ca.crt");
    match dice.between(0..=8) {
        0 | 1 => vec![create(account(dice))],
        2 | 3 => vec![create(token(dice))],
        4 => vec![delete(dice, any_of(dice, "ServiceAccount"))],
        5 => vec![delete(dice, any_of(dice, "Secret"))],
        6 => vec![delete(dice, authority)],
        7 => patch(&authority, dice.pick_json(json!([
            {"data": {"ca.crt": "x"}}, {"data": {"extra": "x"}}, {"metadata": {"annotations": null}},
            {"metadata": {"labels": {"team": "red"}}},
        ]))),
        _ => patch(&any_of(dice, "Secret"), json!({"data": {dice.pick(&["ca.crt", "token"]): null}})),
    }
}

fn account(dice: &Dice) -> Value {
    let secrets = dice.maybe(2, json!([{"name": "token0"}, {"name": "token1"}]));
    manifest("ServiceAccount", "robot").with(json!({"secrets": secrets}))
}

fn token(dice: &Dice) -> Value {
    let annotations = json!({
        "kubernetes.io/service-account.name": dice.pick(&["default", "robot", "robot"]),
        "kubernetes.io/service-account.uid": dice.maybe(6, "another"),
    });
    manifest("Secret", &format!("token{}", dice.between(0..=2)))
        .metadata(json!({"annotations": annotations}))
        .with(json!({"type": "kubernetes.io/service-account-token"}))
}

fn roles(dice: &Dice) -> Vec<Step> {
    let target = any_of(dice, "ClusterRole");
    match dice.between(0..=5) {
        0..=2 => vec![create(role(dice))],
        3 => vec![delete(dice, target)],
        4 => patch(
            &named("ClusterRole", &format!("{NS}-role{}", dice.between(1..=4))),
            json!({"rules": rules(dice)}),
        ),
        _ => patch(
            &target,
            json!({"metadata": {"labels": {"into": dice.maybe(2, "a")}}}),
        ),
    }
}

fn role(dice: &Dice) -> Value {
    let selector = |into| json!({"matchLabels": {HISTORY_LABEL: NS, "into": into}});
    let number = dice.between(0..=4);
    // Only the first two gather others, and the first isn't gathered by the second. In a circle of
    // roles, what stays would depend on the order of writes.
    let (selectors, into) = match number {
        0 => (json!([selector("b"), dice.maybe(2, selector("c"))]), "none"),
        1 => (json!([selector("c"), dice.maybe(2, selector("d"))]), "b"),
        _ => (Value::Null, dice.pick(&["b", "c", "d"])),
    };
    let aggregation = (number < 2).then(|| json!({"clusterRoleSelectors": selectors}));
    manifest("ClusterRole", &format!("{NS}-role{number}"))
        .metadata(json!({"labels": {"into": into}}))
        .with(json!({"rules": if number < 2 { dice.maybe(12, rules(dice)) } else { rules(dice) }}))
        .with(json!({"aggregationRule": aggregation}))
}

fn rules(dice: &Dice) -> Value {
    let rule = || {
        dice.pick_json(json!([
            {"apiGroups": [""], "resources": ["pods"], "verbs": ["get", "list"]},
            {"apiGroups": [""], "resources": ["pods"], "verbs": ["list", "get"]},
            {"apiGroups": ["apps"], "resources": ["*"], "resourceNames": ["web"], "verbs": ["*"]},
            {"nonResourceURLs": ["/healthz"], "verbs": ["get"]},
        ]))
    };
    (0..dice.between(0..=2)).map(|_| rule()).collect()
}
