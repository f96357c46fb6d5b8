//! A process's CPU time and memory, as the kernel counts them.

use std::{fs, io, time::Duration};

use anyhow::{Context, Result};

#[derive(Clone, Copy, Debug)]
pub struct Process(pub i32);

impl Process {
    /// Every process whose name starts with `prefix`.
    pub fn named(prefix: &str) -> Result<Vec<Self>> {
        let pids = fs::read_dir("/proc")?
            .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
        Ok(pids
            .map(Self)
            .filter(|process| {
                process
                    .read("comm")
                    .is_ok_and(|name| name.starts_with(prefix))
            })
            .collect())
    }

    /// The user and system time of all its threads, and of the children that it has waited for.
    pub fn cpu(self) -> Result<Duration> {
        let own = self
            .clock()
            .with_context(|| format!("can't read the CPU clock of process {}", self.0))?;
        let ticks =
            children_ticks(&self.read("stat")?).context("unexpected format of /proc/PID/stat")?;
        Ok(own + Duration::from_secs(ticks) / rustix::param::clock_ticks_per_second() as u32)
    }

    /// The resident set size.
    pub fn resident_mib(self) -> Result<f64> {
        // This file is exact. `statm` sums per-CPU counters, which lag.
        self.mib("smaps_rollup", "Rss:")
    }

    /// The part of the resident set that no file backs, and that the kernel therefore can't drop.
    pub fn anonymous_mib(self) -> Result<f64> {
        self.mib("smaps_rollup", "Anonymous:")
    }

    /// The largest that the resident set has ever been.
    pub fn peak_resident_mib(self) -> Result<f64> {
        self.mib("status", "VmHWM:")
    }

    fn mib(self, file: &str, field: &str) -> Result<f64> {
        let text = self.read(file)?;
        let line = text.lines().find_map(|line| line.strip_prefix(field));
        let value = line.with_context(|| format!("no {field} in {file}"))?;
        let kib: f64 = value.trim_end_matches("kB").trim().parse()?;
        Ok(kib / 1024.0)
    }

    /// The process's CPU clock, which counts nanoseconds. `/proc` counts ticks of 10 ms, and an
    /// idle agent may not use one in a minute.
    fn clock(self) -> io::Result<Duration> {
        let mut clock = 0;
        // SAFETY: `clock` is valid for the one write that the call makes.
        let error = unsafe { libc::clock_getcpuclockid(self.0, &mut clock) };
        if error != 0 {
            return Err(io::Error::from_raw_os_error(error));
        }
        let mut time = libc::timespec {
            tv_sec: 0,
            tv_nsec: 0,
        };
        // SAFETY: `time` is valid for the one write that the call makes.
        if unsafe { libc::clock_gettime(clock, &mut time) } != 0 {
            return Err(io::Error::last_os_error());
        }
        Ok(Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
    }

    fn read(self, file: &str) -> Result<String> {
        let path = format!("/proc/{}/{file}", self.0);
        fs::read_to_string(&path).with_context(|| format!("can't read {path}"))
    }
}

/// The sum of `cutime` and `cstime`. The process's name, before them, may hold spaces and brackets.
fn children_ticks(stat: &str) -> Option<u64> {
    let (_, after_name) = stat.rsplit_once(')')?;
    let mut fields = after_name.split_whitespace().skip(13);
    let user: u64 = fields.next()?.parse().ok()?;
    let system: u64 = fields.next()?.parse().ok()?;
    Some(user + system)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn childrens_time_is_found_after_an_awkward_name() {
        assert_eq!(
            children_ticks("7 (a) b) S 1 7 7 0 -1 4194560 10 20 30 40 100 200 3 4 20 0"),
            Some(7)
        );
    }

    #[test]
    fn a_live_process_has_time_and_memory_and_a_missing_one_is_an_error() {
        let own = Process(std::process::id() as i32);
        assert!(own.cpu().unwrap() < own.cpu().unwrap());
        assert!(own.resident_mib().unwrap() > 0.5);
        assert!((0.01..own.resident_mib().unwrap()).contains(&own.anonymous_mib().unwrap()));
        assert!(own.peak_resident_mib().unwrap() > 0.5);
        assert!(Process(1 << 23).cpu().is_err());
    }
}
