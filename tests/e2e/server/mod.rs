//! The node's ports, its containers' logs and its certificates.

mod access;
mod certificates;
mod defaults;
pub mod direct;
mod logs;
mod rotation;
mod signer;
mod strangers;
mod streams;

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, RecvTimeoutError, sync_channel};

use crate::harness::DEADLINE;

/// A program whose output is read while it runs. It is held up while the test doesn't read.
struct Background {
    child: Child,
    lines: Receiver<String>,
}

impl Background {
    fn start(command: &mut Command) -> Self {
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let output = BufReader::new(child.stdout.take().unwrap());
        let (sender, lines) = sync_channel(1000);
        std::thread::spawn(move || {
            output
                .lines()
                .map_while(Result::ok)
                .try_for_each(|line| sender.send(line))
        });
        Self { child, lines }
    }

    /// The next line of output, or `None` once the program has ended. It must end with success.
    #[track_caller]
    fn line(&mut self) -> Option<String> {
        match self.lines.recv_timeout(DEADLINE) {
            Ok(line) => Some(line),
            Err(RecvTimeoutError::Timeout) => panic!("no line came within {DEADLINE:?}"),
            Err(RecvTimeoutError::Disconnected) => {
                assert!(self.child.wait().unwrap().success());
                None
            }
        }
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
