//! Runs programs to their end, with a deadline.

use std::fs::File;
use std::io::{Read, Seek, Write};
use std::process::{Child, Command, ExitStatus};

use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::retry_on_intr;
use rustix::process::{Pid, PidfdFlags, pidfd_open};

use super::DEADLINE;

/// How a program ended, and what it wrote.
#[derive(Debug)]
pub struct Outcome {
    pub command: String,
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    /// Asserts that the program succeeded, and returns its standard output without trailing white
    /// space.
    #[track_caller]
    pub fn success(self) -> String {
        assert!(
            self.status.success(),
            "{}: {}\n{}{}",
            self.command,
            self.status,
            self.stdout,
            self.stderr
        );
        self.stdout.trim_end().to_owned()
    }

    /// Asserts that the program failed, and returns its standard error.
    #[track_caller]
    pub fn failure(self) -> String {
        assert!(
            !self.status.success(),
            "{} should have failed\n{}{}",
            self.command,
            self.stdout,
            self.stderr
        );
        self.stderr
    }
}

/// Like `Command::output`, but a program that hangs fails the test.
pub trait Run {
    #[track_caller]
    fn run_within(&mut self, limit: Duration, input: &[u8]) -> Outcome;

    #[track_caller]
    fn run_with(&mut self, input: &[u8]) -> Outcome {
        self.run_within(DEADLINE, input)
    }

    #[track_caller]
    fn run(&mut self) -> Outcome {
        self.run_with(b"")
    }
}

impl Run for Command {
    fn run_within(&mut self, limit: Duration, input: &[u8]) -> Outcome {
        let command = format!("{self:?}");
        // Files, unlike pipes, need no threads to drain them and aren't held open by a daemon that
        // the program leaves.
        let [mut stdin, stdout, stderr] = [(); 3].map(|()| tempfile::tempfile().unwrap());
        stdin.write_all(input).unwrap();
        stdin.rewind().unwrap();
        self.stdin(stdin)
            .stdout(stdout.try_clone().unwrap())
            .stderr(stderr.try_clone().unwrap());
        let mut child = self
            .spawn()
            .unwrap_or_else(|error| panic!("{command}: {error}"));
        let status = end_within(&mut child, limit);
        let stdout = contents(&stdout);
        let stderr = contents(&stderr);
        let Some(status) = status else {
            panic!("{command} took more than {limit:?}\n{stdout}{stderr}")
        };
        Outcome {
            command,
            status,
            stdout,
            stderr,
        }
    }
}

/// Waits for the child's exit status. After `limit` it kills the child, and returns `None`.
pub(super) fn end_within(child: &mut Child, limit: Duration) -> Option<ExitStatus> {
    let handle = pidfd_open(Pid::from_child(child), PidfdFlags::empty()).unwrap();
    let limit = Timespec::try_from(limit).unwrap();
    let ended = retry_on_intr(|| poll(&mut [PollFd::new(&handle, PollFlags::IN)], Some(&limit)))
        .unwrap()
        > 0;
    if !ended {
        child.kill().unwrap();
    }
    let status = child.wait().unwrap();
    ended.then_some(status)
}

/// All that a file holds, as text.
pub(super) fn contents(mut file: &File) -> String {
    let mut bytes = Vec::new();
    file.rewind().unwrap();
    file.read_to_end(&mut bytes).unwrap();
    String::from_utf8_lossy(&bytes).into_owned()
}
