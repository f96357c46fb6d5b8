//! Notifies systemd of the agent's state, by the protocol of `sd_notify`. Without systemd, the
//! notifications do nothing.

pub(crate) mod bus;
pub mod shutdown;

use std::ffi::OsStr;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::time::Duration;
use std::{env, io};

pub fn notify_ready() {
    notify("READY=1");
}

pub fn notify_stopping() {
    notify("STOPPING=1");
}

pub fn notify_watchdog() {
    notify("WATCHDOG=1");
}

/// How often to call [`notify_watchdog`]: half of the unit's `WatchdogSec`. `None` if it has no
/// watchdog.
pub fn watchdog_interval() -> Option<Duration> {
    interval(
        &env::var("WATCHDOG_USEC").ok()?,
        env::var("WATCHDOG_PID").ok().as_deref(),
        std::process::id(),
    )
}

fn interval(microseconds: &str, meant_for: Option<&str>, own_pid: u32) -> Option<Duration> {
    let ours = meant_for.is_none_or(|pid| pid.parse() == Ok(own_pid));
    microseconds
        .parse()
        .ok()
        .filter(|&timeout| ours && timeout > 0)
        .map(|timeout| Duration::from_micros(timeout) / 2)
}

fn notify(state: &str) {
    if let Some(socket) = env::var_os("NOTIFY_SOCKET").filter(|socket| !socket.is_empty())
        && let Err(error) = send(&socket, state)
    {
        tracing::warn!("can't tell systemd {state}: {error}");
    }
}

fn send(socket: &OsStr, state: &str) -> io::Result<()> {
    let address = match socket.as_bytes().strip_prefix(b"@") {
        Some(name) => SocketAddr::from_abstract_name(name)?,
        None => SocketAddr::from_pathname(socket)?,
    };
    let sender = UnixDatagram::unbound()?;
    // A systemd that has stopped reading must not stop the agent.
    sender.set_nonblocking(true)?;
    sender.send_to_addr(state.as_bytes(), &address).map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_watchdog_is_ours_unless_it_names_another_process() {
        assert_eq!(interval("30000000", None, 7), Some(Duration::from_secs(15)));
        assert_eq!(
            interval("30000000", Some("7"), 7),
            Some(Duration::from_secs(15))
        );
        assert_eq!(interval("30000000", Some("8"), 7), None);
        assert_eq!(interval("0", None, 7), None);
    }

    #[test]
    fn reaches_sockets_of_both_kinds() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("notify").to_str().unwrap().to_owned();
        let by_name = (
            SocketAddr::from_abstract_name(&path).unwrap(),
            format!("@{path}"),
        );
        let by_path = (SocketAddr::from_pathname(&path).unwrap(), path);
        for (address, socket) in [by_name, by_path] {
            let receiver = UnixDatagram::bind_addr(&address).unwrap();
            send(socket.as_ref(), "READY=1").unwrap();
            let mut buffer = [0; 16];
            let length = receiver.recv(&mut buffer).unwrap();
            assert_eq!(&buffer[..length], b"READY=1");
        }
    }
}
