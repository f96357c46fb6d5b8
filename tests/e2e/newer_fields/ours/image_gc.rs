//! Image collection, which kubelet runs only every five minutes.

use crate::harness::*;

pub fn ours_an_image_that_a_volume_uses_is_not_collected(sandbox: &Sandbox) {
    let ns = sandbox.namespace();
    let [mounted, unused] = ["plimsoll.local/mounted:1", "plimsoll.local/unused:1"];
    let has = |tag| sandbox.sh("ctr -n k8s.io images list -q").contains(tag);
    sandbox.load(&Image::new(mounted));
    ns.run(idle_pod("app").volume("data", json!({"image": {"reference": mounted}})));
    sandbox.reconfigure_agent(json!({"imageMinimumGCAge": "1s", "imageMaximumGCAge": "2s"}));
    // It comes later, and so would be collected later.
    sandbox.load(&Image::new(unused));
    eventually("the unused image to go", || (!has(unused)).then_some(()));
    assert!(has(mounted));
    sandbox.reconfigure_agent(json!({}));
}
