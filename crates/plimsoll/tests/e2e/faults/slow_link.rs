//! A TCP proxy inside a sandbox that makes every round trip to its API server slower.

use std::fs::File;
use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::sync::mpsc;
use std::thread::{sleep, spawn};
use std::time::{Duration, Instant};

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use crate::harness::Sandbox;

pub const API_SERVER: &str = "127.0.0.1:6443";

pub struct SlowLink(TcpListener);

impl SlowLink {
    pub fn open(sandbox: &Sandbox, delay: Duration) -> Self {
        let network = File::open(format!("/proc/{}/ns/net", sandbox.pid("apiserver"))).unwrap();
        let (opened, listener) = mpsc::channel();
        spawn(move || {
            // This moves only the calling thread.
            move_into_link_name_space(network.as_fd(), Some(LinkNameSpaceType::Network)).unwrap();
            let listener = TcpListener::bind("127.0.0.1:0").unwrap();
            opened.send(listener.try_clone().unwrap()).unwrap();
            while let Ok((client, _)) = listener.accept() {
                let server = TcpStream::connect(API_SERVER).unwrap();
                relay(&client, &server, delay);
                relay(&server, &client, Duration::ZERO);
            }
        });
        Self(listener.recv().unwrap())
    }

    pub fn address(&self) -> String {
        self.0.local_addr().unwrap().to_string()
    }
}

impl Drop for SlowLink {
    fn drop(&mut self) {
        // This ends the thread that accepts.
        _ = rustix::net::shutdown(&self.0, rustix::net::Shutdown::Both);
    }
}

/// Reads on while earlier bytes wait, so that it adds latency and takes no bandwidth.
fn relay(from: &TcpStream, to: &TcpStream, delay: Duration) {
    let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
    to.set_nodelay(true).unwrap();
    let (queue, queued) = mpsc::channel();
    spawn(move || {
        let mut buffer = vec![0; 64 << 10];
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            _ = queue.send((Instant::now() + delay, buffer[..length].to_vec()));
        }
    });
    spawn(move || {
        _ = queued.iter().try_for_each(|(due, bytes)| {
            sleep(due.saturating_duration_since(Instant::now()));
            to.write_all(&bytes)
        });
        _ = to.shutdown(Shutdown::Both);
    });
}
