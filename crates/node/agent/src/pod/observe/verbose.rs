//! Reads the runtime's status responses: the PID in a verbose one, and the times in any.

use std::collections::BTreeMap;

use jiff::Timestamp;
use plimsoll_cri::{Error, found};
use serde::Deserialize;

/// Asks for a status with `ask(verbose)`, and returns `None` if the runtime has no such object.
///
/// A verbose status holds the PID, but also all variables and arguments, twice and escaped. Where
/// that is too large, this does without the PID, and the worker polls for the exit instead.
pub async fn ask_status<T, F: Future<Output = Result<T, Error>>>(
    verbose: bool,
    ask: impl Fn(bool) -> F,
) -> Result<Option<T>, Error> {
    match found(ask(verbose).await) {
        Err(error) if error.is_too_large() => {}
        response => return response,
    }
    found(ask(false).await)
}

/// The PID in the `info` of a verbose status, as containerd and CRI-O give it.
pub fn pid(info: &BTreeMap<String, String>) -> Option<i32> {
    #[derive(Deserialize)]
    struct Info {
        pid: i32,
    }
    let Info { pid } = serde_json::from_str(info.get("info")?).ok()?;
    (pid > 0).then_some(pid)
}

/// CRI gives a time in nanoseconds since 1970, and zero for none.
pub fn timestamp(nanoseconds: i64) -> Option<Timestamp> {
    Timestamp::from_nanosecond(nanoseconds.into())
        .ok()
        .filter(|_| nanoseconds > 0)
}
