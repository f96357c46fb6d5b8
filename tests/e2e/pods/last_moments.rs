//! What stays in place while a pod is being removed.

use super::support::*;
use crate::harness::*;

#[test]
fn a_mirror_stays_until_its_static_pod_has_ended() {
    let ns = Namespace::shared();
    let host = HostDir::new(&ns);
    let script = format!(
        "trap 'echo >>/host/signalled; {}; exit 0' TERM; sleep 9999 & wait",
        await_file("go")
    );
    let slow = host.mount(pod("slow", &script).spec(json!({"terminationGracePeriodSeconds": 600})));
    let (file, name) = ns.sandbox.static_pod(&ns.name, slow);
    let mirror = ns.ready(&name);
    ns.sandbox.remove_manifest(&file);
    host.lines("signalled", 1);

    // Outdated mirrors are deleted before new ones are made.
    let (file, later) = ns.sandbox.static_pod(&ns.name, idle_pod("later"));
    ns.wait(&later, "its mirror", |_| true);
    ns.sandbox.remove_manifest(&file);
    let found = ns.sandbox.api.find(&ns.path(&format!("pods/{name}")));
    host.touch("go");
    assert_eq!(found.as_ref().map(ObjectExt::uid), Some(mirror.uid()));
    ns.gone(&name);
}
