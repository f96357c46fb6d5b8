//! PersistentVolumes and their claims, which no pod uses.

use super::support::*;
use crate::harness::*;

const VOLUMES: &str = "/api/v1/persistentvolumes";

/// Creates a volume and a claim that are both named after the namespace, and waits until they are
/// bound. Returns the claim's collection and the volumes', each with its object.
#[track_caller]
fn bound_pair(ns: &Namespace) -> [(String, Value); 2] {
    let api = &ns.sandbox.api;
    let common = json!({"storageClassName": ns.name, "accessModes": ["ReadWriteOnce"]});
    let size = json!({"storage": "1Gi"});
    let source = json!({"driver": "storage.example.com", "volumeHandle": ns.name});
    let specs = [
        (
            ns.path("persistentvolumeclaims"),
            json!({"resources": {"requests": size}}),
        ),
        (VOLUMES.to_owned(), json!({"capacity": size, "csi": source})),
    ];
    // The volume comes first, since upstream looks at an unbound claim only every 15 seconds.
    for (collection, spec) in specs.iter().rev() {
        let spec = spec.clone().with(common.clone());
        api.post(collection, &owned(ns, &ns.name, spec));
        api.wait(collection, &ns.name, "its protection", |it| {
            it.phase() != "Pending" && !it["metadata"]["finalizers"].items().is_empty()
        });
    }
    specs.map(|(collection, _)| {
        let bound = api.wait(&collection, &ns.name, "Bound", |it| it.phase() == "Bound");
        assert_eq!(names(&api.list(&of_test(ns, &collection))), [&ns.name]);
        (collection, bound)
    })
}

/// Upstream: PersistentVolumes(Claims), lifecycle
#[test]
fn a_volume_and_its_claim_are_changed_deleted_and_made_again() {
    let ns = Namespace::shared();
    let api = &ns.sandbox.api;
    for (collection, object) in bound_pair(&ns) {
        let path = format!("{collection}/{}", ns.name);
        api.patch(&path, &label("patched", "yes"));
        let read = api.get(&path);
        assert_eq!(read.uid(), object.uid());
        assert_eq!(read["metadata"]["labels"]["patched"], "yes");
        api.delete(&path);
        api.gone(&collection, &ns.name);
    }
    for (collection, _) in bound_pair(&ns) {
        let path = format!("{collection}/{}", ns.name);
        api.update(&path, |it| it.with(label("updated", "yes")));
        assert_eq!(api.get(&path)["metadata"]["labels"]["updated"], "yes");
        api.delete(&of_test(&ns, &collection));
        api.gone(&collection, &ns.name);
    }
}

/// Upstream: PersistentVolumes(Claims), apply changes to a pv/pvc status
#[test]
fn a_volume_and_its_claim_keep_what_is_written_to_their_status() {
    let ns = Namespace::shared();
    let api = &ns.sandbox.api;
    let [claim, volume] =
        bound_pair(&ns).map(|(collection, _)| format!("{collection}/{}", ns.name));
    let status = format!("{volume}/status");
    assert_eq!(api.get(&format!("{claim}/status")).phase(), "Bound");
    write_conditions(api, &claim);

    let saying = |word| json!({"status": {"reason": word, "message": word}});
    let assert_says = |word| {
        let read = api.get(&status);
        assert_eq!(read.phase(), "Bound");
        assert_eq!(read["status"]["reason"], word);
        assert_eq!(read["status"]["message"], word);
    };
    api.patch(&status, &saying("Patched"));
    assert_says("Patched");
    api.update(&status, |volume| volume.with(saying("Updated")));
    assert_says("Updated");
    api.delete(&claim);
    api.delete(&volume);
}
