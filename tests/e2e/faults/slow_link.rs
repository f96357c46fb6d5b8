//! A TCP proxy inside a sandbox that makes every round trip to its API server slower, and that can
//! break.

use std::fs::File;
use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, mpsc};
use std::thread::{sleep, spawn};
use std::time::{Duration, Instant};

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use crate::harness::Sandbox;

pub const API_SERVER: &str = "127.0.0.1:6443";

pub struct SlowLink(TcpListener, Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    is_cut: bool,
    /// The client's end of each connection, and whether it has gone silent.
    connections: Vec<(TcpStream, Arc<AtomicBool>)>,
}

impl SlowLink {
    pub fn open(sandbox: &Sandbox, delay: Duration) -> Self {
        let network = File::open(format!("/proc/{}/ns/net", sandbox.pid("apiserver"))).unwrap();
        let (opened, listener) = mpsc::channel();
        let state = Arc::<Mutex<State>>::default();
        let shared = state.clone();
        spawn(move || {
            // This moves only the calling thread.
            move_into_link_name_space(network.as_fd(), Some(LinkNameSpaceType::Network)).unwrap();
            let listener = TcpListener::bind("127.0.0.1:0").unwrap();
            opened.send(listener.try_clone().unwrap()).unwrap();
            while let Ok((client, _)) = listener.accept() {
                let (mut state, silent) = (shared.lock().unwrap(), Arc::default());
                if !state.is_cut
                    && let Ok(server) = TcpStream::connect(API_SERVER)
                {
                    relay(&client, &server, delay, &silent);
                    relay(&server, &client, Duration::ZERO, &silent);
                    state.connections.push((client, silent));
                }
            }
        });
        Self(listener.recv().unwrap(), state)
    }

    /// Closes the open connections, and while `is_cut` every new one too.
    pub fn cut(&self, is_cut: bool) {
        let mut state = self.1.lock().unwrap();
        state.is_cut = is_cut;
        state
            .connections
            .drain(..)
            .for_each(|(client, _)| _ = client.shutdown(Shutdown::Both));
    }

    /// The open connections stay open, and lose all that is sent. New ones work.
    pub fn silence(&self) {
        self.1
            .lock()
            .unwrap()
            .connections
            .iter()
            .for_each(|(_, silent)| silent.store(true, Ordering::Relaxed));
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
fn relay(from: &TcpStream, to: &TcpStream, delay: Duration, silent: &Arc<AtomicBool>) {
    let silent = silent.clone();
    let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
    to.set_nodelay(true).unwrap();
    let (queue, queued) = mpsc::channel();
    spawn(move || {
        let mut buffer = vec![0; 64 << 10];
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            if !silent.load(Ordering::Relaxed) {
                _ = queue.send((Instant::now() + delay, buffer[..length].to_vec()));
            }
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
