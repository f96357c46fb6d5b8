//! Forks, signals and the terminal: the system calls that the standard library doesn't wrap.

use std::fs::File;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{FromRawFd, OwnedFd, RawFd};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};

use rustix::io::{FdFlags, fcntl_setfd};
use rustix::process::{Pid, Signal, getpgrp, set_parent_process_death_signal};
use rustix::termios::{tcgetpgrp, tcsetpgrp};
use serde::{Deserialize, Serialize};

/// The exit status for the sandbox's own failures. `env` and `chroot` use it too, since commands
/// rarely do.
pub const FAILED: u8 = 125;
/// The signals that ask a sandbox to end.
pub const TERMINATION_SIGNALS: [i32; 4] =
    [libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGQUIT];

/// One of the [`TERMINATION_SIGNALS`], as the launcher received it.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct ReceivedSignal {
    pub number: i32,
    /// A key at the terminal sent it, so COMMAND has got it too.
    pub from_terminal: bool,
}

/// Returns the child's PID in the parent, and None in the child.
///
/// # Safety
/// The process must have one thread.
pub unsafe fn fork() -> io::Result<Option<Pid>> {
    // SAFETY: with only one thread, the child can't inherit a lock that another thread holds.
    match unsafe { libc::fork() } {
        -1 => Err(io::Error::last_os_error()),
        pid => Ok(Pid::from_raw(pid)),
    }
}

/// Takes ownership of an inherited descriptor, and keeps our own children from inheriting it.
///
/// # Safety
/// It must be open, and nothing else may own it.
pub unsafe fn adopt(fd: RawFd) -> io::Result<OwnedFd> {
    // SAFETY: the caller guarantees that it is open and unowned.
    let fd = unsafe { OwnedFd::from_raw_fd(fd) };
    fcntl_setfd(&fd, FdFlags::CLOEXEC)?;
    Ok(fd)
}

/// Makes the child inherit `descriptors`, and be killed when the thread that spawns it ends.
pub fn tie_to_parent(command: &mut Command, descriptors: Vec<OwnedFd>) {
    let prepare = move || {
        for fd in &descriptors {
            fcntl_setfd(fd, FdFlags::empty())?;
        }
        mask(libc::SIG_UNBLOCK, &TERMINATION_SIGNALS);
        Ok(set_parent_process_death_signal(Some(Signal::KILL))?)
    };
    // SAFETY: the closure only makes system calls.
    unsafe { command.pre_exec(prepare) };
}

/// Blocks or unblocks signals, in this thread and those that it starts from now on.
pub fn mask(how: i32, signals: &[i32]) {
    // SAFETY: the set is initialised, and the old mask may be null.
    unsafe { libc::pthread_sigmask(how, &signal_set(signals), std::ptr::null_mut()) };
}

fn signal_set(signals: &[i32]) -> libc::sigset_t {
    let mut set = MaybeUninit::uninit();
    // SAFETY: sigemptyset initialises the set before anything reads it.
    unsafe {
        libc::sigemptyset(set.as_mut_ptr());
        for &signal in signals {
            libc::sigaddset(set.as_mut_ptr(), signal);
        }
        set.assume_init()
    }
}

/// Waits for one of the [`TERMINATION_SIGNALS`], which must be blocked.
///
/// nohup and a script's `&` make us ignore what the terminal sends, and this honours that. A `kill
/// -INT` that is aimed at us still counts.
pub fn next_signal() -> ReceivedSignal {
    loop {
        let mut info = MaybeUninit::<libc::siginfo_t>::zeroed();
        // SAFETY: both pointers are valid.
        let number =
            unsafe { libc::sigwaitinfo(&signal_set(&TERMINATION_SIGNALS), info.as_mut_ptr()) };
        // SAFETY: all zeroes is a valid siginfo_t.
        let info = unsafe { info.assume_init() };
        let hang_up = number == libc::SIGHUP;
        let from_terminal = info.si_code == libc::SI_KERNEL && !hang_up;
        if number > 0 && !((from_terminal || hang_up) && is_ignored(number)) {
            return ReceivedSignal {
                number,
                from_terminal,
            };
        }
    }
}

pub fn is_ignored(signal: i32) -> bool {
    let mut action = MaybeUninit::<libc::sigaction>::zeroed();
    // SAFETY: a null new action only reads the current one, and all zeroes is a valid sigaction.
    unsafe {
        libc::sigaction(signal, std::ptr::null(), action.as_mut_ptr());
        action.assume_init().sa_sigaction == libc::SIG_IGN
    }
}

/// A process's exit status as a shell reports it.
pub fn exit_code(status: ExitStatus) -> u8 {
    match (status.code(), status.signal()) {
        (Some(code), _) => code as u8,
        (None, Some(signal)) => signal_exit_code(signal),
        (None, None) => FAILED,
    }
}

/// The status that a shell reports for a process that this signal ended.
pub fn signal_exit_code(signal: i32) -> u8 {
    (128 + signal) as u8
}

/// Gives the terminal back to our process group when it is dropped. A shell in another PID
/// namespace takes the terminal, but can't name our group to return it.
pub struct Foreground(File);

impl Foreground {
    /// Returns `None` unless our process group has the terminal.
    pub fn remember() -> Option<Self> {
        // A group whose leader is outside our PID namespace has the number 0 here, which rustix
        // doesn't allow for.
        // SAFETY: getpgrp takes nothing and can't fail.
        let own = Pid::from_raw(unsafe { libc::getpgrp() })?;
        File::open("/dev/tty")
            .ok()
            .filter(|terminal| tcgetpgrp(terminal) == Ok(own))
            .map(Self)
    }
}

impl Drop for Foreground {
    fn drop(&mut self) {
        // If the terminal's group is alive, we were put in the background, and the terminal rightly
        // belongs to that group.
        if tcgetpgrp(&self.0)
            .is_ok_and(|group| rustix::process::test_kill_process_group(group).is_ok())
        {
            return;
        }
        mask(libc::SIG_BLOCK, &[libc::SIGTTOU]);
        let _ = tcsetpgrp(&self.0, getpgrp());
    }
}
