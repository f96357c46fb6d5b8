//! Who may call the node's ports, and what the plain routes answer.

use super::direct::Caller;
use super::signer::Signer;
use crate::harness::*;

#[test]
fn callers_without_a_good_credential_are_refused() {
    let sandbox = Sandbox::shared();
    let anonymous = Caller::anonymous(sandbox);
    for request in [
        "GET /pods",
        "GET /healthz",
        "GET /configz",
        "POST /exec/a/b/c",
    ] {
        assert_eq!(anonymous.call(request).0, 401, "{request}");
    }
    assert_eq!(anonymous.token("made-up").call("GET /pods").0, 401);
    let forged = Signer::stranger().issue("admin", "system:masters", &[]);
    assert_eq!(anonymous.certificate(forged).call("GET /pods").0, 401);

    let (status, message) = anonymous
        .certificate(Signer::of_cluster(sandbox).issue("eve", "guests", &[]))
        .call("GET /pods");
    assert_eq!(status, 403);
    assert!(
        message.contains("user=eve, verb=get, resource=nodes"),
        "{message}"
    );
}

#[test]
fn a_token_may_do_what_its_role_allows_and_no_more() {
    let ns = Namespace::shared();
    let rbac = |kind, fields| {
        object(kind, &ns.name)
            .with(json!({"apiVersion": "rbac.authorization.k8s.io/v1"}))
            .with(fields)
    };
    let rule = json!({
        "apiGroups": [""],
        "resources": ["nodes/pods"],
        "resourceNames": [NODE],
        "verbs": ["get"],
    });
    let subject = json!({"kind": "ServiceAccount", "namespace": ns.name, "name": "default"});
    ns.create([
        rbac("ClusterRole", json!({"rules": [rule]})),
        rbac(
            "ClusterRoleBinding",
            json!({"roleRef": {"kind": "ClusterRole", "name": ns.name}, "subjects": [subject]}),
        ),
    ]);
    ns.wait_for_node_access("default", "pods");
    let caller = Caller::anonymous(ns.sandbox).token(&ns.kubectl(&["create", "token", "default"]));
    assert_eq!(caller.call("GET /pods").0, 200);
    for request in [
        "POST /pods",
        "GET /configz",
        "GET /containerLogs/a/b/c",
        "GET /exec/a/b/c",
        "POST /exec/a/b/c",
    ] {
        assert_eq!(caller.call(request).0, 403, "{request}");
    }
}

#[test]
fn health_pods_and_configuration_are_served() {
    let ns = Namespace::shared();
    let pod = ns.run(idle_pod("listed"));
    let proxied = |path| {
        ns.kubectl(&[
            "get",
            "--raw",
            &format!("/api/v1/nodes/{NODE}/proxy/{path}"),
        ])
    };
    assert_eq!(proxied("healthz"), "ok");
    assert_eq!(proxied("healthz/ping"), "ok");
    assert_eq!(
        ns.sandbox
            .sh("busybox wget -qO- http://127.0.0.1:10248/healthz"),
        "ok"
    );
    assert!(
        ns.sandbox
            .sh("! busybox wget -qO- http://127.0.0.1:10248/pods 2>&1")
            .contains("404")
    );

    let config: Value = serde_json::from_str(&proxied("configz")).unwrap();
    assert_eq!(config["kubeletconfig"]["authorization"]["mode"], "Webhook");
    let list: Value = serde_json::from_str(&proxied("pods")).unwrap();
    assert_eq!(list["kind"], "PodList");
    let listed = list["items"]
        .items()
        .iter()
        .find(|listed| listed.uid() == pod.uid())
        .unwrap();
    assert_eq!(listed.container_id("main"), pod.container_id("main"));
}

mod ours {
    use super::*;

    #[test]
    fn a_stranger_learns_nothing_of_the_routes() {
        assert_eq!(
            Caller::anonymous(Sandbox::shared()).call("GET /nothing").0,
            401
        );
    }

    #[test]
    fn an_oversized_head_is_refused() {
        let padding: String = (0..200)
            .map(|number| format!("X-{number}: x\r\n"))
            .collect();
        assert_eq!(
            Caller::administrator(Sandbox::shared())
                .send("GET /pods", "HTTP/1.1", &padding)
                .0,
            431
        );
    }

    #[test]
    fn the_ports_follow_their_settings_and_files() {
        let sandbox = Sandbox::builder().agent(Agent::Ours).start();
        let cluster = Signer::of_cluster(&sandbox);
        let stranger = Signer::stranger();
        let authorities = sandbox.folder.join("callers.crt");
        let serving = sandbox.folder.join("serving.pem");
        std::fs::write(&authorities, &cluster.certificate).unwrap();
        std::fs::write(&serving, cluster.issue("first", "nodes", &[NODE_IP])).unwrap();
        sandbox.set_node_config(json!({
            "authentication": {
                "x509": {"clientCAFile": authorities},
                "anonymous": {"enabled": true},
            },
            "tlsCertFile": serving,
            "tlsPrivateKeyFile": serving,
            "readOnlyPort": 10255,
            "enableDebuggingHandlers": false,
        }));
        sandbox.switch_agent(Agent::Ours);

        let anonymous = Caller::anonymous(&sandbox);
        assert!(
            anonymous
                .call("GET /pods")
                .1
                .starts_with("Forbidden (user=system:anonymous")
        );
        assert_eq!(
            Caller::administrator(&sandbox)
                .call("GET /containerLogs/a/b/c")
                .0,
            405
        );
        assert!(
            sandbox
                .sh(&format!("busybox wget -qO- http://{NODE_IP}:10255/pods"))
                .contains("PodList")
        );
        assert!(
            sandbox
                .sh(&format!(
                    "! busybox wget -qO- http://{NODE_IP}:10255/configz 2>&1"
                ))
                .contains("404")
        );

        // The file goes from the old authority to both, is then half written, and ends with the new
        // one alone.
        let [old, new] = [&cluster, &stranger]
            .map(|signer| anonymous.certificate(signer.issue("a", "system:masters", &[])));
        let both = format!("{}{}", stranger.certificate, cluster.certificate);
        let steps: [(&str, _); 4] = [
            (&cluster.certificate, (200, 401)),
            (&both, (200, 200)),
            (&both[..both.len() - 100], (200, 200)),
            (&stranger.certificate, (401, 200)),
        ];
        for (file, expected) in steps {
            std::fs::write(&authorities, file).unwrap();
            assert_eq!((old.call("GET /pods").0, new.call("GET /pods").0), expected);
        }

        let first = new.served_certificate().unwrap();
        let second = cluster.issue("second", "nodes", &[NODE_IP]);
        std::fs::write(&serving, &second[..second.len() - 100]).unwrap();
        assert_eq!(new.served_certificate().unwrap(), first);
        std::fs::write(&serving, &second).unwrap();
        assert_ne!(new.served_certificate().unwrap(), first);
    }
}
