//! Image volumes.

use crate::{harness::*, pods::support::*};

pub fn an_image_is_pulled_and_mounted_read_only(sandbox: &Sandbox) {
    let ns = sandbox.namespace();
    let registry = Registry::start(&ns, 15040);
    registry.push("data:1", "one");
    registry.push("data:2", "two");
    let image =
        |name, policy| json!({"image": {"reference": registry.image(name), "pullPolicy": policy}});
    let script = "test -x /data/bin/busybox && ! touch /data/new";
    let with_secret = json!({"imagePullSecrets": [{"name": "login"}]});
    ns.create([
        registry.secret("login", PASSWORD),
        one_shot("reader", script)
            .spec(with_secret)
            .volume("data", image("data:1", "IfNotPresent")),
        one_shot("stranger", "true").volume("data", image("data:1", "Always")),
        one_shot("offline", "true").volume("data", image("data:2", "Never")),
    ]);
    assert_contains(&ns.output("reader"), "Read-only file system");
    for (name, reasons) in [
        ("stranger", &["ErrImagePull", "ImagePullBackOff"][..]),
        ("offline", &["ErrImageNeverPull"]),
    ] {
        ns.wait(name, "the image's error", |pod| {
            reasons.contains(&pod.waiting("main"))
        });
    }
}
