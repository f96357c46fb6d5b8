//! Measures from outside the agent how long the pods hold too much memory. The time is printed, and
//! decides no test.

use std::{
    sync::mpsc::{RecvTimeoutError, channel},
    time::{Duration, Instant},
};

use crate::harness::*;

const STEP: Duration = Duration::from_millis(2);

/// Runs `work`. Returns its result, and for how long meanwhile the pods together had more anonymous
/// memory than `mark`.
pub fn time_above<T>(sandbox: &Sandbox, mark: i64, work: impl FnOnce() -> T) -> (T, Duration) {
    let files = ["kubepods", "memory/kubepods"]
        .map(|group| sandbox.path(&format!("/sys/fs/cgroup/{group}/memory.stat")));
    let file = files.into_iter().find(|file| file.exists()).unwrap();
    let anonymous = move || -> i64 {
        let table = std::fs::read_to_string(&file).unwrap();
        let mut values = table.lines().filter_map(|line| {
            line.strip_prefix("anon ")
                .or(line.strip_prefix("total_rss "))
        });
        values.next().unwrap().parse().unwrap()
    };
    let (working, done) = channel::<()>();
    let watcher = std::thread::spawn(move || {
        let mut above = Duration::ZERO;
        let mut sampled = Instant::now();
        while done.recv_timeout(STEP) == Err(RecvTimeoutError::Timeout) {
            let before = std::mem::replace(&mut sampled, Instant::now());
            if anonymous() > mark {
                above += sampled - before;
            }
        }
        above
    });
    let result = work();
    drop(working);
    (result, watcher.join().unwrap())
}
