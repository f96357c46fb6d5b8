//! An HTTP server on the node, which records what probes and hooks send.
//!
//! A path is `/PLAY/CONTAINER/ANSWER...`. The answer is a status code, or a redirect: `moved` to a
//! page that works, `elsewhere` to another host, or `loop` to itself.

use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::thread::spawn;

use plimsoll_harness::Sandbox;
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use crate::record::Records;

pub const PORT: u16 = 18080;

pub fn start(sandbox: &Sandbox, records: Arc<Records>) {
    let network = File::open(format!("/proc/{}/ns/net", sandbox.pid("apiserver"))).unwrap();
    let listen = move || {
        // This moves only the calling thread.
        move_into_link_name_space(network.as_fd(), Some(LinkNameSpaceType::Network)).unwrap();
        TcpListener::bind(("0.0.0.0", PORT)).unwrap()
    };
    let listener = spawn(listen).join().unwrap();
    spawn(move || {
        for stream in listener.incoming().flatten() {
            let records = records.clone();
            spawn(move || answer(stream, &records));
        }
    });
}

fn answer(mut stream: TcpStream, records: &Records) -> Option<()> {
    let lines = BufReader::new(&stream).lines().map_while(Result::ok);
    let mut lines = lines.take_while(|line| !line.is_empty());
    let request = lines.next()?;
    // Neither the order of headers nor the case of their names means anything.
    let header = |line: String| {
        let (name, value) = line.split_once(':')?;
        Some(format!("{}:{value}", name.to_lowercase()))
    };
    let mut headers: Vec<_> = lines.filter_map(header).collect();
    headers.sort();

    let mut parts = request.split(['/', '?', ' ']).skip(2);
    let (play, container, answer) = (parts.next()?, parts.next()?, parts.next()?);
    let text = format!("{request} {}", headers.join(" | "));
    records.with(play, |record| record.add_repeated(text));
    let head = match answer {
        "moved" => format!("302 Found\r\nLocation: /{play}/{container}/200"),
        "loop" => format!("302 Found\r\nLocation: /{play}/{container}/loop"),
        "elsewhere" => "302 Found\r\nLocation: http://127.0.0.1:1/".into(),
        code => format!("{code} As asked"),
    };
    let response = format!("HTTP/1.1 {head}\r\nContent-Length: 0\r\nConnection: close\r\n\r\n");
    stream.write_all(response.as_bytes()).ok()
}
