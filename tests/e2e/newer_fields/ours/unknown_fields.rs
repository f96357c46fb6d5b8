//! Fields that are newer than the agent's types.

use std::{
    fs::{self, File},
    io::{self, Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    os::fd::AsFd,
    thread::spawn,
};

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use super::assert_refused;
use crate::{faults::baseline::Baseline, harness::*, pods::support::*};

const PROXY_PORT: u16 = 15041;
const NEWER_PORT: u16 = 15042;
/// No API server that we have can send a field that we don't know, so these are renamed on their
/// way to the agent. Each name keeps its length.
const RENAMED: [(&str, &str); 2] = [("runAsGroup", "runAsGhost"), ("workingDir", "workingDay")];

/// Relays plain HTTP to `kubectl proxy`, and renames fields in the answers.
fn serve_as_newer(sandbox: &Sandbox) -> TcpListener {
    let network = File::open(format!("/proc/{}/ns/net", sandbox.pid("apiserver"))).unwrap();
    let open = spawn(move || {
        // This moves only the calling thread, and those that it starts.
        move_into_link_name_space(network.as_fd(), Some(LinkNameSpaceType::Network)).unwrap();
        let listener = TcpListener::bind(("127.0.0.1", NEWER_PORT)).unwrap();
        let accepting = listener.try_clone().unwrap();
        spawn(move || -> io::Result<()> {
            loop {
                let (agent, _) = accepting.accept()?;
                let server = TcpStream::connect(("127.0.0.1", PROXY_PORT))?;
                let (mut from, mut to) = (agent.try_clone()?, server.try_clone()?);
                spawn(move || (io::copy(&mut from, &mut to), to.shutdown(Shutdown::Both)));
                spawn(move || (rename(&server, &agent), agent.shutdown(Shutdown::Both)));
            }
        });
        listener
    });
    open.join().unwrap()
}

fn rename(mut from: &TcpStream, mut to: &TcpStream) -> io::Result<()> {
    let mut buffer = vec![0; 1 << 20];
    let mut held = Vec::new();
    while let length @ 1.. = from.read(&mut buffer)? {
        held.extend_from_slice(&buffer[..length]);
        // A read may end in the middle of a name. No answer ends with a letter.
        let end = held.iter().rposition(|byte| !byte.is_ascii_alphabetic());
        let mut whole = Vec::from_iter(held.drain(..end.map_or(0, |end| end + 1)));
        for start in 0..whole.len() {
            for (old, new) in RENAMED {
                if whole[start..].starts_with(old.as_bytes()) {
                    whole[start..][..new.len()].copy_from_slice(new.as_bytes());
                }
            }
        }
        to.write_all(&whole)?;
    }
    Ok(())
}

/// Checks that the pod has exactly one warning, which names `field`.
#[track_caller]
fn assert_warned_once(ns: &Namespace, name: &str, field: &str) {
    let event = ns.event(name, "UnknownField", field);
    assert_eq!(
        (event["type"].text(), &event["count"]),
        ("Warning", &json!(1))
    );
    let path = format!("events?fieldSelector=involvedObject.name%3D{name},type%3DWarning");
    assert_eq!(ns.sandbox.api.list(&ns.path(&path)), [event]);
}

pub fn ours_a_newer_api_servers_fields_are_never_dropped_in_silence(sandbox: &Sandbox) {
    let ns = sandbox.namespace();
    let guarded = |name| idle_pod(name).main(json!({"securityContext": {"runAsGroup": 7}}));
    let settings = json!({"configMap": {"name": "settings"}});
    ns.create([config_map("settings", json!({"key": "first"}))]);
    ns.run(guarded("running").volume("settings", settings));
    let baseline = Baseline::record(&ns, &["running"]);

    let file = sandbox.folder.join("config/node.kubeconfig");
    let direct = fs::read_to_string(&file).unwrap();
    let command = format!(
        "kubectl --kubeconfig {} proxy --port {PROXY_PORT}",
        file.display()
    );
    let _proxy = Daemon::start(&ns, PROXY_PORT, &command);
    let listener = serve_as_newer(sandbox);
    let restart_with = |kubeconfig: &str| {
        sandbox.stop("node");
        fs::write(&file, kubeconfig).unwrap();
        sandbox.start("node");
    };
    let newer = json!({
        "current-context": "newer",
        "contexts": [{"name": "newer", "context": {"cluster": "newer"}}],
        "clusters": [{"name": "newer", "cluster": {"server": format!("http://127.0.0.1:{NEWER_PORT}")}}],
    });
    restart_with(&newer.to_string());

    let field = "spec.containers[0].securityContext.runAsGhost";
    ns.create([
        guarded("refused"),
        idle_pod("warned").main(json!({"workingDir": "/tmp"})),
    ]);
    assert_refused(&ns, "refused", field);
    ns.ready("warned");
    ns.patch(
        "pod/warned",
        json!({"metadata": {"labels": {"is": "changed"}}}),
    );
    ns.wait("running", "the field's name", |pod| {
        pod["status"]["message"].text().contains(field)
    });
    ns.patch("configmap/settings", json!({"data": {"key": "second"}}));
    ns.until("running", "grep second /settings/key");
    baseline.assert_same_containers();
    assert!(ns.pod("running").is("Ready"));
    assert_warned_once(&ns, "warned", "spec.containers[0].workingDay");

    restart_with(&direct);
    rustix::net::shutdown(&listener, rustix::net::Shutdown::Both).unwrap();
}

pub fn ours_a_static_pods_unknown_fields_are_never_dropped_in_silence(sandbox: &Sandbox) {
    let ns = sandbox.namespace();
    let misspelt = idle_pod("refused").volume("data", json!({"hostpath": {"path": "/tmp"}}));
    let (refused_file, refused) = sandbox.static_pod(&ns.name, misspelt);
    let (warned_file, warned) =
        sandbox.static_pod(&ns.name, idle_pod("warned").spec(json!({"mood": "calm"})));
    assert_refused(&ns, &refused, "spec.volumes[0].hostpath");
    ns.ready(&warned);
    assert_warned_once(&ns, &warned, "spec.mood");
    for file in [refused_file, warned_file] {
        sandbox.remove_manifest(&file);
    }
}
