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

/// The proxy. It listens until it is dropped.
pub struct SlowLink {
    listener: TcpListener,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    is_cut: bool,
    /// The client's end of each connection, and whether it has gone silent.
    connections: Vec<(TcpStream, Arc<AtomicBool>)>,
}

impl SlowLink {
    /// Starts a proxy that adds `delay` to every request.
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
                let mut state = shared.lock().unwrap();
                let silent = Arc::default();
                if !state.is_cut
                    && let Ok(server) = TcpStream::connect(API_SERVER)
                {
                    relay(&client, &server, delay, &silent);
                    relay(&server, &client, Duration::ZERO, &silent);
                    state.connections.push((client, silent));
                }
            }
        });
        Self {
            listener: listener.recv().unwrap(),
            state,
        }
    }

    /// Closes the open connections, and while `is_cut` every new one too.
    pub fn cut(&self, is_cut: bool) {
        let mut state = self.state.lock().unwrap();
        state.is_cut = is_cut;
        for (client, _) in state.connections.drain(..) {
            _ = client.shutdown(Shutdown::Both);
        }
    }

    /// Makes the open connections drop all that is sent, without closing them. New ones work.
    pub fn silence(&self) {
        for (_, silent) in self.state.lock().unwrap().connections.iter() {
            silent.store(true, Ordering::Relaxed);
        }
    }

    pub fn address(&self) -> String {
        self.listener.local_addr().unwrap().to_string()
    }
}

impl Drop for SlowLink {
    fn drop(&mut self) {
        // This ends the thread that accepts.
        _ = rustix::net::shutdown(&self.listener, rustix::net::Shutdown::Both);
    }
}

/// Copies bytes with a delay. It reads on while earlier bytes wait, so that it adds latency without
/// limiting bandwidth.
fn relay(from: &TcpStream, to: &TcpStream, delay: Duration, silent: &Arc<AtomicBool>) {
    let silent = silent.clone();
    let mut from = from.try_clone().unwrap();
    let mut to = to.try_clone().unwrap();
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
