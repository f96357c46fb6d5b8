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

/// The signals that ask a sandbox to end.
pub const ENDING: [i32; 4] = [libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGQUIT];

/// Returns the child's PID in the parent, and None in the child.
///
/// # Safety
/// The process must have one thread.
pub unsafe fn fork() -> io::Result<Option<Pid>> {
    // SAFETY: with one thread, no lock is held in the child by a thread that it lacks.
    match unsafe { libc::fork() } {
        -1 => Err(io::Error::last_os_error()),
        pid => Ok(Pid::from_raw(pid)),
    }
}

/// Takes over an inherited descriptor, which our own children won't inherit.
///
/// # Safety
/// It must be open, and nothing else may own it.
pub unsafe fn adopt(fd: RawFd) -> io::Result<OwnedFd> {
    // SAFETY: the caller's promise.
    let fd = unsafe { OwnedFd::from_raw_fd(fd) };
    fcntl_setfd(&fd, FdFlags::CLOEXEC)?;
    Ok(fd)
}

/// Has the child inherit `descriptors`, and be killed when the thread that spawns it ends.
pub fn tie(command: &mut Command, descriptors: Vec<OwnedFd>) {
    let prepare = move || {
        descriptors
            .iter()
            .try_for_each(|fd| fcntl_setfd(fd, FdFlags::empty()))?;
        mask(libc::SIG_UNBLOCK, &ENDING);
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

/// Waits for one of the [`ENDING`] signals, which must be blocked. Also says whether a key at the
/// terminal sent it.
///
/// nohup and a script's `&` have us ignore what the terminal sends. A `kill -INT` aimed at us still
/// counts.
pub fn next_signal() -> (i32, bool) {
    loop {
        let mut info = MaybeUninit::<libc::siginfo_t>::zeroed();
        // SAFETY: both pointers are valid, and all zeroes is a valid siginfo_t.
        let (number, info) = unsafe {
            (
                libc::sigwaitinfo(&signal_set(&ENDING), info.as_mut_ptr()),
                info.assume_init(),
            )
        };
        let hang_up = number == libc::SIGHUP;
        let key = info.si_code == libc::SI_KERNEL && !hang_up;
        if number > 0 && !((key || hang_up) && is_ignored(number)) {
            return (number, key);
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

/// A process's end as a shell reports it.
pub fn exit_code(status: ExitStatus) -> u8 {
    status
        .code()
        .or(status.signal().map(|signal| 128 + signal))
        .map_or(super::FAILED, |code| code as u8)
}

/// Gives the terminal back to our process group when dropped. A shell in another PID namespace
/// takes it, but can't name our group to return it.
pub struct Foreground(File);

impl Foreground {
    pub fn remember() -> Option<Self> {
        // A group that is led from outside our PID namespace has no number here, which rustix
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
        // If the terminal's group is alive, we were put in the background and it is rightly
        // another's.
        if tcgetpgrp(&self.0)
            .is_ok_and(|group| rustix::process::test_kill_process_group(group).is_ok())
        {
            return;
        }
        mask(libc::SIG_BLOCK, &[libc::SIGTTOU]);
        let _ = tcsetpgrp(&self.0, getpgrp());
    }
}
