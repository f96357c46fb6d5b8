//! An agent that is started with next to no settings.

mod ours {
    use crate::{harness::*, pods::support::Daemon};

    const SECOND_IP: &str = "198.51.100.7";
    /// What kubectl says of a 401.
    const UNAUTHORIZED: &str = "You must be logged in";

    #[test]
    fn without_a_file_it_is_closed_and_takes_the_address_of_its_name() {
        let sandbox = Sandbox::builder().start();
        let ns = sandbox.namespace();
        let folder = sandbox.folder.display();
        // kubectl would ask for a password, if it had no credentials at all.
        let get_pods = |credentials: &str| {
            let server = "--kubeconfig=/dev/null --server=https://127.0.0.1:10250 \
                          --insecure-skip-tls-verify";
            let mut kubectl = sandbox.command("kubectl");
            kubectl
                .args(format!("{server} {credentials} get --raw /pods").split(' '))
                .run()
        };
        let token = format!("--token={}", ns.kubectl(&["create", "token", "default"]));
        let administrator = format!(
            "--client-certificate={folder}/pki/admin.pem --client-key={folder}/pki/admin.pem"
        );
        sandbox.stop("node");
        sandbox.sh(&format!(
            "busybox ip address add {SECOND_IP}/32 dev lo
             others=$(grep -v {NODE} /etc/hosts); printf '%s\\n' \"$others\" '{SECOND_IP} {NODE}' \
             >/etc/hosts"
        ));

        // The agent is started by hand, since the sandbox would give it a configuration file.
        let agent = format!(
            "plimsoll node --hostname-override {NODE} --client-ca-file '{folder}/pki/ca.crt'"
        );
        let with_api = format!("--kubeconfig '{folder}/config/node.kubeconfig'");
        for (flags, for_a_pods_token) in [(&*with_api, "Forbidden"), ("", UNAUTHORIZED)] {
            // The pods' cgroups stay as the sandbox has set them up.
            let cgroups = "--cgroups-per-qos=false --enforce-node-allocatable=";
            let running = Daemon::start(&ns, 10250, &format!("{agent} {flags} {cgroups}"));
            assert!(get_pods(&administrator).success().contains("PodList"));
            for (credentials, refusal) in [
                ("--username=none --password=none", UNAUTHORIZED),
                (&*token, for_a_pods_token),
            ] {
                let answer = get_pods(credentials).failure();
                assert!(answer.contains(refusal), "{answer}");
            }
            assert!(!sandbox.sh("busybox netstat -ltn").contains(":10255 "));
            sandbox.wait_node("the address", |node| {
                node["status"]["addresses"][0]["address"] == SECOND_IP
            });
            drop(running);
            sandbox.sh("while busybox netstat -ltn | grep -q ':10250 '; do sleep 0.1; done");
        }
    }
}
