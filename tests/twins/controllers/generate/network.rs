//! Services, and Endpoints that are written by hand.

use super::workloads::APP;
use super::*;

pub fn service(dice: &Dice, weight: usize) -> Subject {
    let target = named("Service", "svc");
    Subject::new(vec![create(new_service(dice))], weight, move |dice| {
        let endpoints = named("Endpoints", "svc");
        match dice.between(0..=10) {
            0 | 1 => patch_spec(&target, json!({"selector": selector(dice)})),
            2 => patch_spec(&target, json!({"ports": ports(dice)})),
            3 => patch_spec(
                &target,
                json!({
                    "publishNotReadyAddresses": dice.one_in(2),
                    "trafficDistribution": distribution(dice),
                }),
            ),
            4 => patch(
                &target,
                json!({"metadata": {"labels": {"team": dice.maybe(2, "blue")}}}),
            ),
            5 => vec![Step::Delete(any_of(dice, "EndpointSlice"), json!({}))],
            6 => replace(dice, &target, new_service(dice)),
            _ => [
                patch_spec(&target, json!({"selector": null})),
                vec![create(manifest("Endpoints", "svc"))],
                patch(&endpoints, by_hand(dice)),
            ]
            .concat(),
        }
    })
}

fn new_service(dice: &Dice) -> Value {
    let kind = dice.pick_json(json!([
        {}, {},
        {"clusterIP": "None"},
        {"clusterIP": "None", "ports": null},
        {"type": "NodePort"},
        {"ipFamilyPolicy": "PreferDualStack"},
        {"ipFamilies": ["IPv6"]},
        {"clusterIP": "None", "ipFamilies": ["IPv6", "IPv4"], "ipFamilyPolicy": "RequireDualStack"},
        {"type": "ExternalName", "externalName": "example.com"},
    ]));
    let spec = json!({
        "selector": selector(dice), "ports": ports(dice),
        "publishNotReadyAddresses": dice.maybe(4, true), "trafficDistribution": distribution(dice),
    });
    let labels = json!({"labels": dice.maybe(3, json!({"team": "red"}))});
    manifest("Service", "svc")
        .metadata(labels)
        .metadata(maybe_held(dice))
        .spec(spec)
        .spec(kind)
}

fn selector(dice: &Dice) -> Value {
    dice.pick_json(json!([
        {"app": APP, "tier": null}, {"app": APP, "tier": null}, {"app": null, "tier": "web"},
        {"app": APP, "tier": "db"}, null,
    ]))
}

fn distribution(dice: &Dice) -> Value {
    dice.maybe_one_of(
        3,
        json!(["PreferClose", "PreferSameZone", "PreferSameNode"]),
    )
}

fn ports(dice: &Dice) -> Value {
    dice.pick_json(json!([
        [{"port": 80}],
        [{"port": 80, "targetPort": "http", "appProtocol": "kubernetes.io/h2c"}],
        [{"port": 80, "targetPort": "nowhere"}],
        [{"name": "a", "port": 80, "targetPort": "http"}, {"name": "b", "port": 53, "protocol": "UDP"}],
        [{"name": "a", "port": 80, "targetPort": "http", "protocol": "SCTP"}, {"name": "b", "port": 1}],
    ]))
}

fn by_hand(dice: &Dice) -> Value {
    let addresses = || {
        dice.pick_json(json!([
            [{"ip": "192.0.2.10"}],
            [{"ip": "192.0.2.10", "hostname": "ten"}, {"ip": "192.0.2.11", "nodeName": "shared"}],
            [{"ip": "2001:db8::1"}, {"ip": "192.0.2.12"}],
        ]))
    };
    let subset = || {
        let port = json!({"name": dice.pick(&["a", "b"]), "port": dice.pick(&[80, 81])});
        json!({
            "addresses": addresses(), "notReadyAddresses": dice.maybe(3, addresses()),
            "ports": if dice.one_in(6) { Value::Null } else { json!([port]) },
        })
    };
    let subsets = without_nulls(json!([dice.maybe(2, subset()), dice.maybe(2, subset())]));
    let labels = json!({"endpointslice.kubernetes.io/skip-mirror": dice.maybe(6, "true")});
    let annotations = json!({"note": dice.maybe(2, "mine")});
    json!({"metadata": {"labels": labels, "annotations": annotations}, "subsets": subsets})
}
