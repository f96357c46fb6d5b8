//! Pull secrets with odd content.

mod ours {
    use base64::prelude::{BASE64_STANDARD, Engine};

    use crate::{harness::*, pods::support::*};

    /// "café" in Latin-1, and its line for `htpasswd`.
    const LOGIN: &[u8] = b"cook:caf\xe9";
    const HASHED: &str = "cook:$2y$04$RGfdslud061tQtjCPpll5.OKQ9RoB8Xir.YYQbwSdLBMKNnfeXyKe\n";

    #[test]
    fn a_password_may_be_any_bytes_and_bad_base64_is_named() {
        let ns = Namespace::shared();
        let registry = Registry::start(&ns, 15020);
        registry.push("app:1", "one");
        std::fs::write(ns.sandbox.folder.join("registry-15020/htpasswd"), HASHED).unwrap();
        let login = |name, auth: &str| {
            let config = json!({"auths": {&registry.address: {"auth": auth}}}).to_string();
            secret(name, json!({".dockerconfigjson": config}))
                .with(json!({"type": "kubernetes.io/dockerconfigjson"}))
        };
        let pod = one_shot("app", "echo $VERSION")
            .main(json!({"image": registry.image("app:1"), "imagePullPolicy": "Always"}));
        let pod = pod.spec(
            json!({"imagePullSecrets": [{"name": "typed"}, {"name": "typed"}, {"name": "latin"}]}),
        );
        ns.create([
            login("typed", "cook:hunter2"),
            login("latin", &BASE64_STANDARD.encode(LOGIN)),
            pod,
        ]);
        let words = format!(
            "(typed); the pull may not succeed. typed: the auth field of {} is not base64",
            registry.address
        );
        assert!(
            !ns.event("app", "FailedToRetrieveImagePullSecret", &words)
                .to_string()
                .contains("hunter2")
        );
        assert_eq!(ns.output("app"), "one");
    }
}
