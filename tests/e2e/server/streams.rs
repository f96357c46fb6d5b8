//! `kubectl exec`, `attach`, `cp` and `port-forward`.

use std::io::Read;
use std::net::TcpStream;

use super::direct::Caller;
use crate::harness::*;

const WEBSOCKET: &str = "\
    Connection: Upgrade\r\n\
    Upgrade: websocket\r\n\
    Origin: https://node\r\n\
    Sec-WebSocket-Version: 13\r\n\
    Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\
    Sec-WebSocket-Protocol: v4.channel.k8s.io\r\n";

/// The channel and the data of each short message that comes over a WebSocket.
fn messages(mut stream: impl Read) -> impl Iterator<Item = (u8, Vec<u8>)> {
    std::iter::from_fn(move || {
        let mut head = [0; 2];
        stream
            .read_exact(&mut head)
            .ok()
            .filter(|()| head[0] == 0x82)?;
        assert!(head[1] < 126, "the message isn't short");
        let mut data = vec![0; head[1].into()];
        stream.read_exact(&mut data).unwrap();
        Some((data.remove(0), data))
    })
}

#[test]
fn exec_carries_arguments_streams_and_the_exit_code() {
    let ns = Namespace::shared();
    let pod = ns.run(idle_pod("shell"));
    for websockets in ["true", "false"] {
        let mut exec = ns.kubectl_command();
        exec.env("KUBECTL_REMOTE_COMMAND_WEBSOCKETS", websockets)
            .args(["exec", "-i", "shell", "--", "sh", "-c"]);
        let outcome = exec
            .args(["cat; echo \"$0\" >&2; exit 3", "a b&c=%41+é"])
            .run_with(b"input");
        assert_eq!(
            (outcome.stdout.as_str(), outcome.status.code()),
            ("input", Some(3))
        );
        assert!(
            outcome.stderr.starts_with("a b&c=%41+é\n"),
            "{}",
            outcome.stderr
        );
    }

    let caller = Caller::administrator(ns.sandbox);
    let request = format!(
        "GET /exec/{}/shell/{}/main?command=tty&input=1&output=1&tty=1",
        ns.name,
        pod.uid()
    );
    let (status, stream) = caller.send(&request, "HTTP/1.1", WEBSOCKET);
    assert_eq!(status, 101);
    let output: Vec<_> = messages(stream)
        .filter(|(channel, _)| *channel == 1)
        .flat_map(|(_, data)| data)
        .collect();
    assert!(output.starts_with(b"/dev/pts/"), "{output:?}");
}

#[test]
fn attach_reaches_the_main_process() {
    let ns = Namespace::shared();
    let script = "while read line; do echo \"got $line\"; done";
    ns.run(one_shot("reader", script).main(json!({"stdin": true})));
    let mut attached = Background::start(ns.kubectl_command().args(["attach", "-iq", "reader"]));
    attached.send_line("hello");
    assert_eq!(attached.line().unwrap(), "got hello");
}

#[test]
fn cp_moves_a_file_in_and_out() {
    let ns = Namespace::shared();
    ns.run(idle_pod("store"));
    let directory = tempfile::tempdir().unwrap();
    let [sent, fetched] =
        ["sent", "fetched"].map(|name| directory.path().join(name).display().to_string());
    let data: Vec<u8> = (0..1_000_000u32).flat_map(u32::to_le_bytes).collect();
    std::fs::write(&sent, &data).unwrap();
    ns.kubectl(&["cp", &sent, "store:/tmp/data"]);
    ns.kubectl(&["cp", "store:/tmp/data", &fetched]);
    assert!(std::fs::read(fetched).unwrap() == data);
}

#[test]
fn port_forward_reaches_the_pod() {
    let ns = Namespace::shared();
    let probe = json!({"readinessProbe": {"tcpSocket": {"port": 8080}, "periodSeconds": 1}});
    ns.run(pod("greeter", "exec nc -ll -p 8080 -e echo hello").main(probe));

    let mut forward = Background::start(ns.kubectl_command().args([
        "port-forward",
        "--address=127.0.0.1",
        "greeter",
        ":8080",
    ]));
    let announcement = forward.line().unwrap();
    let mut socket = TcpStream::connect(announcement.split(' ').nth(2).unwrap()).unwrap();
    socket.set_read_timeout(Some(DEADLINE)).unwrap();
    let mut greeting = [0; 6];
    socket.read_exact(&mut greeting).unwrap();
    assert_eq!(&greeting, b"hello\n");

    let request = format!("GET /portForward/{}/greeter?port=8080", ns.name);
    let (status, stream) = Caller::administrator(ns.sandbox).send(&request, "HTTP/1.1", WEBSOCKET);
    assert_eq!(status, 101);
    let data: Vec<_> = messages(stream)
        .filter(|(channel, _)| *channel == 0)
        .take(2)
        .map(|(_, data)| data)
        .collect();
    assert_eq!(data, [&8080u16.to_le_bytes()[..], b"hello\n"]);
}

mod ours {
    use super::*;

    #[test]
    fn exec_refuses_another_pod_of_the_same_name() {
        let ns = Namespace::shared();
        ns.run(idle_pod("shell"));
        let request = format!(
            "GET /exec/{}/shell/another-uid/main?command=true&output=1",
            ns.name
        );
        assert_eq!(
            Caller::administrator(ns.sandbox)
                .send(&request, "HTTP/1.1", WEBSOCKET)
                .0,
            404
        );
    }
}
