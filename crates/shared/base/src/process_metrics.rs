//! Reads and writes the `process_*` metrics, which say what this process uses.

use std::{fs, time::Duration};

use rustix::{
    param::page_size,
    process::{Resource, getrlimit},
    time::{ClockId, clock_gettime},
};

use crate::prometheus::{Encoder, Family};

/// One of the metrics that Prometheus' client libraries report about their process.
#[derive(Clone, Copy, Debug)]
pub enum ProcessMetric {
    VirtualMemory,
    ResidentMemory,
    CpuTime,
    OpenFiles,
    MaxFiles,
}

/// What this process used at one moment. The sizes are `None` if `/proc` can't be read.
pub struct ProcessUsage {
    virtual_bytes: Option<usize>,
    resident_bytes: Option<usize>,
    cpu_time: Duration,
    open_files: u64,
    max_files: u64,
}

impl ProcessUsage {
    /// Before Linux 6.2 this lists every open file, so a process with many should call it off the
    /// async thread.
    pub fn read() -> Self {
        let statm = fs::read_to_string("/proc/self/statm").unwrap_or_default();
        let bytes_in_column = |column| {
            let pages: usize = statm.split(' ').nth(column)?.parse().ok()?;
            Some(pages * page_size())
        };
        let cpu_time = clock_gettime(ClockId::ProcessCPUTime);
        Self {
            virtual_bytes: bytes_in_column(0),
            resident_bytes: bytes_in_column(1),
            cpu_time: Duration::try_from(cpu_time).unwrap_or_default(),
            open_files: count_open_files(),
            max_files: getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX),
        }
    }

    /// Writes these metrics in order, each with its help text.
    pub fn write(&self, out: &mut Encoder, metrics: &[(ProcessMetric, &'static str)]) {
        for &(metric, help) in metrics {
            let gauge = |name| Family::gauge(name, help);
            match metric {
                ProcessMetric::VirtualMemory => {
                    if let Some(bytes) = self.virtual_bytes {
                        out.single(gauge("process_virtual_memory_bytes"), &[], bytes);
                    }
                }
                ProcessMetric::ResidentMemory => {
                    if let Some(bytes) = self.resident_bytes {
                        out.single(gauge("process_resident_memory_bytes"), &[], bytes);
                    }
                }
                ProcessMetric::CpuTime => {
                    let family = Family::counter("process_cpu_seconds_total", help);
                    let seconds = self.cpu_time.as_secs();
                    let nanos = self.cpu_time.subsec_nanos();
                    out.single(family, &[], format_args!("{seconds}.{nanos:09}"));
                }
                ProcessMetric::OpenFiles => {
                    out.single(gauge("process_open_fds"), &[], self.open_files);
                }
                ProcessMetric::MaxFiles => {
                    out.single(gauge("process_max_fds"), &[], self.max_files);
                }
            }
        }
    }
}

fn count_open_files() -> u64 {
    // Since Linux 6.2 the folder's size is the count.
    let size = fs::metadata("/proc/self/fd")
        .map(|folder| folder.len())
        .ok()
        .filter(|count| *count > 0);
    size.unwrap_or_else(|| fs::read_dir("/proc/self/fd").map_or(0, Iterator::count) as u64)
}
