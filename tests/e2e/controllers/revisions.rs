//! ControllerRevisions that the controllers didn't write.

use super::support::*;
use crate::harness::*;

fn add_revision(ns: &Namespace, set: &Value, number: i64, data: Value) {
    let owner = json!({
        "apiVersion": "apps/v1",
        "kind": "StatefulSet",
        "name": set.name(),
        "uid": set.uid(),
        "controller": true,
    });
    let name = format!("{}-{number}", set.name());
    let metadata = json!({"name": name, "labels": {"app": set.name()}, "ownerReferences": [owner]});
    let revision = json!({"metadata": metadata, "revision": number, "data": data});
    ns.sandbox
        .api
        .post(&ns.collection("apps", "controllerrevisions"), &revision);
}

#[test]
fn a_revision_whose_data_is_no_template_stops_and_rolls_nothing() {
    let ns = Namespace::shared();
    let pods = ns.pods();
    let revisions = ns
        .sandbox
        .api
        .history(&ns.collection("apps", "controllerrevisions"));
    ns.create([unplaced_workload(
        "StatefulSet",
        "db",
        json!({"podManagementPolicy": "Parallel"}),
    )]);
    let set = observed(&ns, "statefulsets", "db");
    let own = &set["status"]["updateRevision"];
    let odd = [
        json!({"spec": {"template": 5}}),
        json!({"spec": []}),
        json!({"spec": {"template": {"metadata": {"labels": "x"}, "spec": {}}}}),
        json!({"spec": {"template": {"metadata": {}, "spec": {"containers": 5, "volumes": "x"}}}}),
    ];
    for (data, number) in odd.into_iter().zip([10, 20, 30, i64::MAX - 1]) {
        add_revision(&ns, &set, number, data);
        let is_latest = |it: &Value| it["metadata"]["name"] == *own && it["revision"] == number + 1;
        revisions.wait("the set's own revision to be the latest again", is_latest);
    }
    ns.patch("statefulset/db", json!({"spec": {"replicas": 2}}));
    assert_eq!(
        observed(&ns, "statefulsets", "db")["status"]["updateRevision"],
        *own
    );
    ns.wait("db-1", "its creation", |_| true);
    assert_eq!(count_ever_seen(&pods), 2);
}

#[test]
fn a_set_goes_back_to_the_template_of_a_revision_that_cannot_be_renumbered() {
    let ns = Namespace::shared();
    ns.create([unplaced_workload(
        "StatefulSet",
        "db",
        json!({"replicas": 0, "revisionHistoryLimit": 2}),
    )]);
    let set = observed(&ns, "statefulsets", "db");
    // This client writes `&` where the controllers write `\u0026`, and a revision's bytes can't be
    // changed.
    let earlier = json!({"metadata": {"annotations": {"team": "R&D"}}});
    let template = set["spec"]["template"].clone().with(earlier.clone());
    add_revision(&ns, &set, 0, json!({"spec": {"template": template}}));
    // A later revision's adoption shows that the controllers have seen that one.
    let witness = json!({
        "metadata": {"name": "witness", "labels": {"app": "db"}},
        "revision": 0,
        "data": {},
    });
    let revisions = ns.collection("apps", "controllerrevisions");
    ns.sandbox.api.post(&revisions, &witness);
    ns.sandbox
        .api
        .wait(&revisions, "witness", "its adoption", |it| {
            it["metadata"]["ownerReferences"].is_array()
        });

    ns.patch("statefulset/db", json!({"spec": {"template": earlier}}));
    let latest = observed(&ns, "statefulsets", "db")["status"]["updateRevision"].clone();
    let latest = ns
        .sandbox
        .api
        .get(&format!("{revisions}/{}", latest.text()));
    assert_eq!(
        latest["data"]["spec"]["template"]["metadata"]["annotations"]["team"],
        "R&D"
    );
    assert_eq!(latest["revision"], 2);
}
