//! The signals that `lifecycle.stopSignal` can name.

use k8s_openapi::api::core::v1::Container;

/// The signals that have a name of their own, in CRI's order, which counts from 1.
const NAMED: [(&str, i32); 34] = [
    ("SIGABRT", libc::SIGABRT),
    ("SIGALRM", libc::SIGALRM),
    ("SIGBUS", libc::SIGBUS),
    ("SIGCHLD", libc::SIGCHLD),
    ("SIGCLD", libc::SIGCHLD),
    ("SIGCONT", libc::SIGCONT),
    ("SIGFPE", libc::SIGFPE),
    ("SIGHUP", libc::SIGHUP),
    ("SIGILL", libc::SIGILL),
    ("SIGINT", libc::SIGINT),
    ("SIGIO", libc::SIGIO),
    ("SIGIOT", libc::SIGABRT),
    ("SIGKILL", libc::SIGKILL),
    ("SIGPIPE", libc::SIGPIPE),
    ("SIGPOLL", libc::SIGIO),
    ("SIGPROF", libc::SIGPROF),
    ("SIGPWR", libc::SIGPWR),
    ("SIGQUIT", libc::SIGQUIT),
    ("SIGSEGV", libc::SIGSEGV),
    ("SIGSTKFLT", libc::SIGSTKFLT),
    ("SIGSTOP", libc::SIGSTOP),
    ("SIGSYS", libc::SIGSYS),
    ("SIGTERM", libc::SIGTERM),
    ("SIGTRAP", libc::SIGTRAP),
    ("SIGTSTP", libc::SIGTSTP),
    ("SIGTTIN", libc::SIGTTIN),
    ("SIGTTOU", libc::SIGTTOU),
    ("SIGURG", libc::SIGURG),
    ("SIGUSR1", libc::SIGUSR1),
    ("SIGUSR2", libc::SIGUSR2),
    ("SIGVTALRM", libc::SIGVTALRM),
    ("SIGWINCH", libc::SIGWINCH),
    ("SIGXCPU", libc::SIGXCPU),
    ("SIGXFSZ", libc::SIGXFSZ),
];

/// A signal that asks a container to stop.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct StopSignal {
    /// Its value in CRI's enum `Signal`.
    pub in_cri: i32,
    /// Its number on Linux.
    pub number: i32,
}

impl StopSignal {
    /// The signal that the container's spec asks for, if it asks for one.
    pub fn of(container: &Container) -> Option<Self> {
        Self::named(container.lifecycle.as_ref()?.stop_signal.as_ref()?)
    }

    pub fn named(wanted: &str) -> Option<Self> {
        let named = NAMED.into_iter().map(|(name, it)| (name.to_owned(), it));
        let real_time = (34..=64).map(|number| (real_time_name(number), number));
        (1..=65)
            .zip(named.chain(real_time))
            .find(|(_, (name, _))| name == wanted)
            .map(|(in_cri, (_, number))| Self { in_cri, number })
    }
}

/// Runtimes number the real-time signals as glibc does, whatever library the container has.
fn real_time_name(number: i32) -> String {
    match number {
        34 => "SIGRTMIN".into(),
        35..=49 => format!("SIGRTMIN+{}", number.saturating_sub(34)),
        64 => "SIGRTMAX".into(),
        _ => format!("SIGRTMAX{}", number.saturating_sub(64)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_gives_cris_value_and_the_kernels_number() {
        for (name, in_cri, number) in [
            ("SIGABRT", 1, 6),
            ("SIGTERM", 23, 15),
            ("SIGUSR1", 29, 10),
            ("SIGRTMIN", 35, 34),
            ("SIGRTMIN+15", 50, 49),
            ("SIGRTMAX-14", 51, 50),
            ("SIGRTMAX", 65, 64),
        ] {
            assert_eq!(StopSignal::named(name), Some(StopSignal { in_cri, number }));
        }
        assert_eq!(StopSignal::named("SIGRTMIN+16"), None);
    }
}
