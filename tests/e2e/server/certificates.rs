//! Joining with a token, and renewing both certificates while the agent runs.

mod ours {
    use std::cell::RefCell;
    use std::fs;
    use std::os::unix::fs::MetadataExt;
    use std::time::Duration;

    use jiff::Timestamp;

    use crate::harness::*;
    use crate::server::direct::Caller;
    use crate::server::signer::{REQUESTS, Signer, approve};

    const CLIENT: &str = "kubernetes.io/kube-apiserver-client-kubelet";
    const SERVING: &str = "kubernetes.io/kubelet-serving";
    const BY_TOKEN: &str = "system:bootstrap:joinit";
    const BY_NODE: &str = "system:node:node0";
    const FIRST: Duration = Duration::from_secs(20);
    /// However early the first certificate is renewed, one with this lifetime outlasts it by six
    /// seconds.
    const SHORT: Duration = Duration::from_secs(24);
    const LONG: Duration = Duration::from_secs(3600);

    struct Requests {
        history: History,
        seen: RefCell<Vec<String>>,
    }

    impl Requests {
        fn next(&self, signer: &str, user: &str) -> Value {
            let request =
                self.history
                    .wait(&format!("a request to {signer} from {user}"), |request| {
                        let is_new = !self.seen.borrow().iter().any(|name| name == request.name());
                        is_new
                            && request["spec"]["signerName"] == signer
                            && request["spec"]["username"] == user
                    });
            self.seen.borrow_mut().push(request.name().into());
            request
        }
    }

    /// Stops the agent, and gives it what `kubeadm join` would.
    fn prepare_to_join(sandbox: &Sandbox) {
        let token = json!({
            "token-id": "joinit",
            "token-secret": "0123456789abcdef",
            "usage-bootstrap-authentication": "true",
        });
        let secret = json!({"type": "bootstrap.kubernetes.io/token", "stringData": token});
        sandbox.api.post(
            "/api/v1/namespaces/kube-system/secrets",
            &object("Secret", "bootstrap-token-joinit").with(secret),
        );
        for role in [
            "system:node-bootstrapper",
            "system:certificates.k8s.io:certificatesigningrequests:nodeclient",
        ] {
            let name = format!("joining-{role}");
            sandbox.kubectl(&[
                "create",
                "clusterrolebinding",
                &name,
                "--clusterrole",
                role,
                "--user",
                BY_TOKEN,
            ]);
        }
        sandbox.stop("node");
        let folder = &sandbox.folder;
        let cluster =
            json!({"server": "https://127.0.0.1:6443", "certificate-authority": "pki/ca.crt"});
        let bootstrap = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "a",
            "contexts": [{"name": "a", "context": {"cluster": "b", "user": "c"}}],
            "clusters": [{"name": "b", "cluster": cluster}],
            "users": [{"name": "c", "user": {"token": "joinit.0123456789abcdef"}}],
        });
        fs::write(folder.join("bootstrap.conf"), bootstrap.to_string()).unwrap();
        fs::remove_file(folder.join("config/node.kubeconfig")).unwrap();
        fs::write(
            folder.join("config/node.yaml"),
            include_str!("kubeadm.yaml"),
        )
        .unwrap();
        sandbox.set_node_config(json!({
            "serverTLSBootstrap": true,
            "nodeLeaseDurationSeconds": 4,
            // These fields replace a kubeadm host's systemd and /etc/kubernetes, which a sandbox
            // lacks.
            "cgroupDriver": "cgroupfs",
            "failSwapOn": false,
            "imageGCHighThresholdPercent": 100,
            "evictionHard": {"memory.available": "100Mi"},
            "volumePluginDir": folder.join("volume-plugins"),
            "staticPodPath": folder.join("manifests"),
            "authentication": {"x509": {"clientCAFile": folder.join("pki/ca.crt")}},
        }));
    }

    fn start_agent(sandbox: &Sandbox) {
        let flag = format!(
            "--arg=--bootstrap-kubeconfig={}/bootstrap.conf",
            sandbox.folder.display()
        );
        sandbox
            .control("start-part")
            .args(["node", &flag])
            .run()
            .success();
    }

    fn wait_for_heartbeat(sandbox: &Sandbox, after: Timestamp) {
        let leases = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases";
        let is_later = |lease: &Value| lease["spec"]["renewTime"].time() > after;
        sandbox.api.wait(leases, NODE, "a heartbeat", is_later);
    }

    #[test]
    fn a_node_joins_renews_and_rejoins_by_itself() {
        let sandbox = Sandbox::builder().agent(Agent::Ours).start();
        let ns = sandbox.namespace();
        let caller = Caller::administrator(&sandbox);
        let signer = Signer::of_cluster(&sandbox);
        let requests = Requests {
            history: sandbox.api.history(REQUESTS),
            seen: RefCell::default(),
        };
        let store = sandbox.folder.join("kubelet/pki");
        prepare_to_join(&sandbox);

        // The cluster's approver and signer accept the agent's requests.
        start_agent(&sandbox);
        requests.next(CLIENT, BY_TOKEN);
        approve(&sandbox, &requests.next(SERVING, BY_NODE));
        eventually("an issued serving certificate", || {
            caller.served_certificate()
        });
        assert_eq!(ns.output_of(one_shot("joined", "echo hello")), "hello");
        let kubeconfig = sandbox.folder.join("config/node.kubeconfig");
        assert!(
            fs::read_to_string(&kubeconfig)
                .unwrap()
                .contains("/var/lib/kubelet/pki/kubelet-client-current.pem")
        );
        assert_eq!(fs::metadata(kubeconfig).unwrap().mode() & 0o777, 0o600);

        // kubelet can take over with our certificate files, and our agent can take them back.
        let served = caller.served_certificate().unwrap();
        for agent in [Agent::Kubelet, Agent::Ours] {
            sandbox.switch_agent(agent);
            wait_for_heartbeat(&sandbox, Timestamp::now());
            assert_eq!(
                eventually("the same certificate", || caller.served_certificate()),
                served
            );
        }

        // From here on the test signs, for lifetimes of seconds.
        sandbox.stop("controllers");
        sandbox.stop("node");
        fs::remove_dir_all(&store).unwrap();
        start_agent(&sandbox);
        let pid = sandbox.pid("node");
        signer.grant(&sandbox, &requests.next(CLIENT, BY_TOKEN), FIRST);
        let first_expiry = Timestamp::now() + FIRST;
        signer.grant(&sandbox, &requests.next(SERVING, BY_NODE), SHORT);
        let first = eventually("a short-lived serving certificate", || {
            caller.served_certificate()
        });
        signer.grant(&sandbox, &requests.next(CLIENT, BY_NODE), SHORT);
        signer.grant(&sandbox, &requests.next(SERVING, BY_NODE), LONG);
        eventually("a renewed serving certificate", || {
            caller
                .served_certificate()
                .filter(|served| *served != first)
        });
        wait_for_heartbeat(&sandbox, first_expiry);
        let by_token = |request: &&Value| request["spec"]["username"] == BY_TOKEN;
        assert_eq!(
            sandbox.api.list(REQUESTS).iter().filter(by_token).count(),
            2,
            "the renewal came too late"
        );

        // No one answers the next renewal, so the certificate expires, and the token is used again.
        requests.next(CLIENT, BY_NODE);
        signer.grant(&sandbox, &requests.next(CLIENT, BY_TOKEN), LONG);
        wait_for_heartbeat(&sandbox, Timestamp::now());
        assert_eq!(
            (ns.logs("joined").as_str(), sandbox.pid("node")),
            ("hello", pid)
        );
    }
}
