//! A page in Prometheus' text format.

use std::fmt::{Display, Write};
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

#[derive(Default)]
pub struct Page {
    text: String,
    family: &'static str,
}

impl Page {
    pub fn family(&mut self, name: &'static str, kind: &str, help: &str) {
        self.family = name;
        let _ = writeln!(self.text, "# HELP {name} {help}\n# TYPE {name} {kind}");
    }

    /// `ending` follows the family's name, and holds the labels.
    pub fn sample(&mut self, ending: impl Display, value: impl Display) {
        let _ = writeln!(self.text, "{}{ending} {value}", self.family);
    }

    /// Adds what every program tells. `election` has its name, and whether it leads.
    pub fn finish(mut self, election: Option<(&str, bool)>) -> String {
        if let Some((name, leads)) = election {
            self.family(
                "leader_election_master_status",
                "gauge",
                "1 for the leader, and 0 for a follower.",
            );
            self.sample(format_args!("{{name=\"{name}\"}}"), u8::from(leads));
        }
        let cpu = Duration::try_from(clock_gettime(ClockId::ProcessCPUTime)).unwrap_or_default();
        self.family(
            "process_cpu_seconds_total",
            "counter",
            "The CPU time that this process has used.",
        );
        self.sample("", cpu.as_secs_f64());
        let sizes = std::fs::read_to_string("/proc/self/statm").unwrap_or_default();
        if let Some(pages) = sizes
            .split(' ')
            .nth(1)
            .and_then(|pages| pages.parse::<usize>().ok())
        {
            self.family(
                "process_resident_memory_bytes",
                "gauge",
                "The resident memory of this process.",
            );
            self.sample("", pages * rustix::param::page_size());
        }
        self.text
    }
}
