//! Traffic that reaches pods through Services, host ports and the API server's proxy.

use super::endpoints::{SERVICE_NAME, slices};
use super::support::*;
use crate::harness::*;
use crate::pods::support::{probe, then_idle};

/// A pod that answers HTTP on each of these ports with `NAME:PORT`.
fn web(name: &str, ports: &[u16]) -> Value {
    let serve = |port| {
        let folder = format!("/tmp/{port}");
        format!(
            "mkdir {folder}; echo {name}:{port} >{folder}/index.html; httpd -p {port} -h {folder}"
        )
    };
    let servers: Vec<_> = ports.iter().map(serve).collect();
    pod(name, &then_idle(&servers.join("; ")))
}

/// A pod that listens on port 53 with both TCP and UDP, as a name server that knows one name.
fn name_server(ns: &Namespace, name: &str) -> Value {
    let config = ". {\n hosts {\n 198.51.100.7 known.test\n }\n}";
    let script = format!("echo '{config}' >/tmp/config; exec /program -conf /tmp/config");
    with_program(pod(name, &script), &program_of(ns, "dns"))
}

/// A command that succeeds if that name server answers over UDP at `address`.
fn look_up(address: &str) -> String {
    format!("timeout 2 nslookup -type=a known.test {address} | grep 198.51.100.7")
}

/// A command that succeeds if the web server at `address` gives this answer.
fn fetch(address: &str, answer: &str) -> String {
    format!("timeout 2 wget -qO- http://{address} | grep -x {answer}")
}

/// Creates the Service `web`, and returns its address.
fn create_service(ns: &Namespace, spec: Value) -> String {
    let api = &ns.sandbox.api;
    let service = api.post(&ns.path("services"), &owned(ns, "web", spec));
    service["spec"]["clusterIP"].text().to_owned()
}

/// Gives a Service without a selector two ports, and for each a slice that leads to a pod's port.
#[track_caller]
fn assert_slices_carry_traffic(ns: &Namespace, targets: [(&Value, u16); 2]) {
    let ports = [("first", 81), ("second", 82)];
    let specs = ports.map(|(name, port)| json!({"name": name, "port": port}));
    let service = create_service(ns, json!({"ports": specs}));
    for ((name, _), (pod, target)) in ports.into_iter().zip(targets) {
        let slice = json!({
            "metadata": {"name": name, "labels": {SERVICE_NAME: "web"}},
            "addressType": "IPv4",
            "endpoints": [{"addresses": [pod["status"]["podIP"]]}],
            "ports": [{"name": name, "port": target}],
        });
        ns.sandbox.api.post(&slices(ns), &slice);
    }
    for ((_, port), (pod, target)) in ports.into_iter().zip(targets) {
        let answer = format!("{}:{target}", pod.name());
        ns.until("client", &fetch(&format!("{service}:{port}"), &answer));
    }
    assert_eq!(ns.sandbox.api.find(&ns.path("endpoints/web")), None);
    let kept = ns.sandbox.api.list(&slices(ns));
    assert_eq!(names(&kept), ["first", "second"]);
}

/// Upstream: EndpointSlice, single IP, multiple ports
#[test]
fn slices_that_are_written_by_hand_lead_to_two_ports_of_one_pod() {
    let ns = Namespace::shared();
    let [a, _] = run_all(&ns, [web("a", &[8081, 8082]), idle_pod("client")]);
    assert_slices_carry_traffic(&ns, [(&a, 8081), (&a, 8082)]);
}

/// Upstream: EndpointSlice, multiple IPs, multiple ports
#[test]
fn slices_that_are_written_by_hand_lead_to_two_pods() {
    let ns = Namespace::shared();
    let pods = [web("a", &[8081]), web("b", &[8082]), idle_pod("client")];
    let [a, b, _] = run_all(&ns, pods);
    assert_slices_carry_traffic(&ns, [(&a, 8081), (&b, 8082)]);
}

/// Upstream: Service, should serve endpoints on same port and different protocols.
#[test]
fn one_port_of_a_service_carries_just_the_protocols_that_it_names() {
    let ns = Namespace::shared();
    let ports = |protocols: &[&str]| {
        let port = |it: &&str| json!({"name": it.to_lowercase(), "port": 53, "protocol": it});
        json!({"ports": Vec::from_iter(protocols.iter().map(port))})
    };
    let selector = json!({"selector": {"app": "server"}});
    let service = create_service(&ns, ports(&["TCP", "UDP"]).with(selector));
    run_all(&ns, [name_server(&ns, "server"), idle_pod("client")]);
    let tcp = format!("nc -w 2 {service} 53 -e true");
    let udp = look_up(&service);
    ns.until("client", &format!("{tcp} && {udp}"));

    for (protocol, open, closed) in [("TCP", &tcp, &udp), ("UDP", &udp, &tcp)] {
        let api = &ns.sandbox.api;
        api.update(&ns.path("services/web"), |it| it.spec(ports(&[protocol])));
        ns.until("client", &format!("{open} && ! {closed}"));
    }
}

/// Upstream: Scheduling, HostPort matching and HostIP and Protocol not-matching
#[test]
fn pods_share_a_host_port_if_their_addresses_or_protocols_differ() {
    const PORT: u16 = 18_470;
    let ns = Namespace::shared();
    let published = |pod: Value, port: u16, address: &str, protocol: &str| {
        let port = json!({
            "containerPort": port, "hostPort": PORT, "hostIP": address, "protocol": protocol,
        });
        pod.main(json!({"ports": [port]}))
    };
    let pods = [
        published(web("loopback", &[80]), 80, "127.0.0.1", "TCP"),
        published(web("outside", &[80]), 80, NODE_IP, "TCP"),
        published(name_server(&ns, "udp"), 53, NODE_IP, "UDP"),
        idle_pod("client").spec(json!({"hostNetwork": true})),
    ];
    for pod in run_all(&ns, pods) {
        assert_eq!(pod["spec"]["nodeName"], NODE);
    }
    let outside = format!("{NODE_IP}:{PORT}");
    let checks = [
        fetch(&format!("127.0.0.1:{PORT}"), "loopback:80"),
        fetch(&outside, "outside:80"),
        look_up(&outside),
    ];
    ns.until("client", &checks.join(" && "));
}

/// Starts a pod that answers any request with its method and path, and a Service for it. Returns
/// the path of the proxy to each.
fn echo_behind_proxies(ns: &Namespace) -> [String; 2] {
    let answer = r#"read method path rest
        while read line && [ ${#line} -gt 1 ]; do :; done
        printf "HTTP/1.0 200 OK\r\n\r\n"
        [ $method = HEAD ] || echo -n $method $path"#;
    let script = format!("echo '{answer}' >/tmp/answer; nc -ll -p 80 -e sh /tmp/answer & {IDLE}");
    let ready = json!({"readinessProbe": probe(json!({"httpGet": {"port": 80}}))});
    let spec = json!({"selector": {"app": "echo"}, "ports": [{"port": 80}]});
    create_service(ns, spec);
    run_all(ns, [pod("echo", &script).main(ready)]);
    let proxies = ["pods/echo/proxy", "services/web/proxy"].map(|path| ns.path(path));
    eventually("the Service to have its endpoint", || {
        request(ns, "GET", &format!("{}/", proxies[1])).ok()
    });
    proxies
}

const METHODS: [&str; 7] = ["DELETE", "GET", "HEAD", "OPTIONS", "PATCH", "POST", "PUT"];

fn request(ns: &Namespace, method: &str, path: &str) -> Result<String, plimsoll_api::Error> {
    let client = &ns.sandbox.api.client;
    let body = block_on(client.call(method.parse().unwrap(), path, "text/plain", Vec::new()))?;
    Ok(String::from_utf8_lossy(&body).into_owned())
}

/// What that pod answers.
fn echo(method: &str, path: &str) -> String {
    match method {
        "HEAD" => String::new(),
        _ => format!("{method} {path}"),
    }
}

/// Upstream: Proxy, validate ProxyWithPath responses
#[test]
fn each_method_passes_the_proxy_with_its_path() {
    let ns = Namespace::shared();
    for proxy in echo_behind_proxies(&ns) {
        for method in METHODS {
            let answer = request(&ns, method, &format!("{proxy}/some/page"));
            assert_eq!(answer.unwrap(), echo(method, "/some/page"));
        }
    }
}

/// Upstream: Proxy, validate Proxy responses
#[test]
fn each_method_passes_the_proxy_without_a_path() {
    let ns = Namespace::shared();
    for proxy in echo_behind_proxies(&ns) {
        for method in METHODS {
            let mut answer = request(&ns, method, &proxy);
            // The API server sends these two on to the same path with a slash.
            if ["GET", "HEAD"].contains(&method) {
                assert_eq!(answer.unwrap_err().code(), Some(301));
                answer = request(&ns, method, &format!("{proxy}/"));
            }
            assert_eq!(answer.unwrap(), echo(method, "/"));
        }
    }
}
