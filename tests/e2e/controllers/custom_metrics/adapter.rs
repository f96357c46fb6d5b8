//! An aggregated API server for the resource, custom and external metrics APIs.
//!
//! It answers only the requests that a test has foreseen, with exactly their selectors. So an
//! autoscaler that asks for anything else gets no metric.

use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex};
use std::thread::spawn;

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use rustls::{ServerConfig, ServerConnection, StreamOwned};

use crate::harness::*;

pub const RESOURCE: &str = "metrics.k8s.io/v1beta1";
pub const CUSTOM: &str = "custom.metrics.k8s.io/v1beta2";
pub const EXTERNAL: &str = "external.metrics.k8s.io/v1beta1";
const API_SERVICES: &str = "/apis/apiregistration.k8s.io/v1/apiservices";

/// A path, and each requirement of each selector in the query, in no order.
type Request = (String, BTreeSet<(String, String)>);
/// An answer whose kind is `Status` has the HTTP status in its `code`.
type Answers = Arc<Mutex<HashMap<Request, Value>>>;

/// The server. It listens until it is dropped.
pub struct Adapter {
    listener: TcpListener,
    answers: Answers,
}

impl Adapter {
    /// Starts the server in the sandbox's network, and waits until the API server uses it.
    pub fn start(sandbox: &Sandbox) -> Self {
        let adapter = Self {
            listener: listen_inside(sandbox),
            answers: Answers::default(),
        };
        let (listener, answers) = (
            adapter.listener.try_clone().unwrap(),
            adapter.answers.clone(),
        );
        let config = tls_config();
        spawn(move || {
            while let Ok((stream, _)) = listener.accept() {
                let (config, answers) = (config.clone(), answers.clone());
                spawn(move || serve(stream, config, &answers));
            }
        });
        adapter.register(&sandbox.api);
        adapter
    }

    pub fn answer(&self, url: &str, body: Value) {
        self.answers.lock().unwrap().insert(request_of(url), body);
    }

    fn register(&self, api: &Api) {
        let spec = json!({"type": "ExternalName", "externalName": "localhost"});
        let services = "/api/v1/namespaces/default/services";
        api.post(services, &object("Service", "adapter").spec(spec));
        let own = format!("{API_SERVICES}/v1beta1.metrics.k8s.io");
        block_on(api.client.delete(&own, &json!({}))).unwrap();
        let port = self.listener.local_addr().unwrap().port();
        let versions = [RESOURCE, CUSTOM, EXTERNAL];
        for api_version in versions {
            let resource =
                json!({"name": "pods", "namespaced": true, "kind": "Metric", "verbs": []});
            let discovery = json!({
                "apiVersion": "v1", "kind": "APIResourceList",
                "groupVersion": api_version, "resources": [resource],
            });
            self.answer(&format!("/apis/{api_version}"), discovery);
            let (group, version) = api_version.split_once('/').unwrap();
            let service = object("APIService", &format!("{version}.{group}"))
                .with(json!({"apiVersion": "apiregistration.k8s.io/v1"}))
                .spec(json!({
                    "group": group, "version": version, "insecureSkipTLSVerify": true,
                    "groupPriorityMinimum": 100, "versionPriority": 100,
                    "service": {"namespace": "default", "name": "adapter", "port": port},
                }));
            api.post(API_SERVICES, &service);
        }
        let aggregated = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";
        let client = api.client.with_accept(aggregated);
        eventually("the metrics APIs to be served and discovered", || {
            for api_version in versions {
                block_on(api.client.get::<Value>(&format!("/apis/{api_version}"))).ok()?;
            }
            let groups: Value = block_on(client.get("/apis")).ok()?;
            let is_fresh = |group: &&Value| {
                group.name().ends_with("metrics.k8s.io")
                    && group["versions"][0]["freshness"] == "Current"
            };
            (groups["items"].items().iter().filter(is_fresh).count() == 3).then_some(())
        });
    }
}

impl Drop for Adapter {
    fn drop(&mut self) {
        _ = rustix::net::shutdown(&self.listener, rustix::net::Shutdown::Read);
    }
}

pub fn failure(code: u16) -> Value {
    json!({"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": code})
}

fn listen_inside(sandbox: &Sandbox) -> TcpListener {
    let network = File::open(format!("/proc/{}/ns/net", sandbox.pid("apiserver"))).unwrap();
    let opening = spawn(move || {
        // This moves only the calling thread.
        move_into_link_name_space(network.as_fd(), Some(LinkNameSpaceType::Network)).unwrap();
        TcpListener::bind("127.0.0.1:0").unwrap()
    });
    opening.join().unwrap()
}

fn tls_config() -> Arc<ServerConfig> {
    let own = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
    let key = own.signing_key.serialize_der().try_into().unwrap();
    let config = ServerConfig::builder_with_provider(plimsoll_pki::crypto().into())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![own.cert.der().clone()], key);
    Arc::new(config.unwrap())
}

fn request_of(url: &str) -> Request {
    let (path, query) = url.split_once('?').unwrap_or((url, ""));
    let mut requirements = BTreeSet::new();
    for (name, selector) in form_urlencoded::parse(query.as_bytes()) {
        if name.ends_with("Selector") {
            let parts = selector.split_terminator(',');
            requirements.extend(parts.map(|part| (name.to_string(), part.to_owned())));
        }
    }
    (path.replace("%2A", "*"), requirements)
}

/// Answers one connection's requests, which are all GETs of HTTP/1.1.
fn serve(stream: TcpStream, config: Arc<ServerConfig>, answers: &Answers) -> Option<()> {
    stream.set_nodelay(true).ok()?;
    let stream = StreamOwned::new(ServerConnection::new(config).ok()?, stream);
    let mut stream = BufReader::new(stream);
    loop {
        let lines = (&mut stream).lines().map_while(Result::ok);
        let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
        let request = request_of(head.first()?.split(' ').nth(1)?);
        let body = answers.lock().unwrap().get(&request).cloned();
        let body = body.unwrap_or_else(|| failure(404));
        let code = body["code"].as_u64().unwrap_or(200);
        let body = body.to_string();
        let headers = format!(
            "Content-Type: application/json\r\nContent-Length: {}",
            body.len()
        );
        let response = format!("HTTP/1.1 {code} Answer\r\n{headers}\r\n\r\n{body}");
        stream.get_mut().write_all(response.as_bytes()).ok()?;
    }
}
