//! Reads one instance's CPU and memory from a page in Prometheus' text format.

const MIB: f64 = (1 << 20) as f64;
/// Go works out a process's start time anew for each page, and may be a second off.
const START_TIME_TOLERANCE: f64 = 1.5;

/// Why an instance's usage can't be worked out.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum SampleError {
    #[error("the page has no {0}")]
    MissingMetric(&'static str),
    #[error("it restarted during the run, or another instance answered")]
    Restarted,
    #[error("its node took no new sample: the run was too short")]
    NoNewSample,
}

/// An instance's counters at one moment. Times are in seconds since 1970.
#[derive(Debug, PartialEq)]
pub struct Sample {
    cpu_seconds: f64,
    memory_bytes: f64,
    time: f64,
    /// When the process started, if it says.
    start_time: Option<f64>,
}

/// An instance's mean CPU between two samples, and its memory at the second.
#[derive(Debug, PartialEq)]
pub struct InstanceUsage {
    pub millicores: f64,
    pub memory_mib: f64,
}

impl Sample {
    /// Reads a process's own page, which was fetched at `now`.
    pub fn of_process(page: &str, now: f64) -> Result<Self, SampleError> {
        let value = |name| find_series(page, name, &[]).map(|series| series.value);
        Ok(Self {
            cpu_seconds: value("process_cpu_seconds_total")?,
            memory_bytes: value("process_resident_memory_bytes")?,
            time: now,
            start_time: value("process_start_time_seconds").ok(),
        })
    }

    /// Reads a pod's figures from its node's `/metrics/resource`. They may be older than the page.
    pub fn of_pod(page: &str, namespace: &str, name: &str, now: f64) -> Result<Self, SampleError> {
        let labels = [
            format!("namespace=\"{namespace}\""),
            format!("pod=\"{name}\""),
        ];
        let cpu = find_series(page, "pod_cpu_usage_seconds_total", &labels)?;
        let memory = find_series(page, "pod_memory_working_set_bytes", &labels)?;
        Ok(Self {
            cpu_seconds: cpu.value,
            memory_bytes: memory.value,
            time: cpu.timestamp_millis.map_or(now, |millis| millis / 1000.0),
            start_time: None,
        })
    }

    /// The usage between `before` and this sample.
    pub fn since(&self, before: &Self) -> Result<InstanceUsage, SampleError> {
        let cpu_seconds = self.cpu_seconds - before.cpu_seconds;
        let is_another_process = match (self.start_time, before.start_time) {
            (Some(now), Some(then)) => (now - then).abs() > START_TIME_TOLERANCE,
            _ => false,
        };
        if cpu_seconds < 0.0 || is_another_process {
            return Err(SampleError::Restarted);
        }
        let elapsed = self.time - before.time;
        if elapsed <= 0.0 {
            return Err(SampleError::NoNewSample);
        }
        Ok(InstanceUsage {
            millicores: cpu_seconds / elapsed * 1000.0,
            memory_mib: self.memory_bytes / MIB,
        })
    }
}

struct Series {
    value: f64,
    timestamp_millis: Option<f64>,
}

/// Finds the first series of the metric that has all of `labels`, each given as `name="value"`.
fn find_series(page: &str, name: &'static str, labels: &[String]) -> Result<Series, SampleError> {
    let read = |line: &str| {
        let rest = line
            .strip_prefix(name)
            .filter(|rest| rest.starts_with([' ', '{']))?;
        let (own_labels, numbers) = rest.rsplit_once('}').unwrap_or(("", rest));
        let has_label = |label: &String| own_labels.split(['{', ',']).any(|own| own == label);
        if !labels.iter().all(has_label) {
            return None;
        }
        let parse = |number: &str| number.parse().ok().filter(|it: &f64| it.is_finite());
        let mut numbers = numbers.split_whitespace();
        Some(Series {
            value: parse(numbers.next()?)?,
            timestamp_millis: numbers.next().and_then(parse),
        })
    };
    page.lines()
        .find_map(read)
        .ok_or(SampleError::MissingMetric(name))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn usage(millicores: f64, memory_mib: f64) -> Result<InstanceUsage, SampleError> {
        Ok(InstanceUsage {
            millicores,
            memory_mib,
        })
    }

    #[test]
    fn a_process_is_read_and_its_restart_is_noticed() {
        let sample = |cpu: f64, start: f64, now| {
            let page = format!(
                "# TYPE process_cpu_seconds_total counter\n\
                 process_cpu_seconds_total_x 9\n\
                 process_cpu_seconds_total {cpu}\n\
                 process_resident_memory_bytes 2.097152e+06\n\
                 process_start_time_seconds {start}\n"
            );
            Sample::of_process(&page, now).unwrap()
        };
        let before = sample(1.0, 7.0, 10.0);
        assert_eq!(sample(1.5, 7.0, 12.0).since(&before), usage(250.0, 2.0));
        assert_eq!(
            sample(1.5, 11.0, 12.0).since(&before),
            Err(SampleError::Restarted)
        );
        assert_eq!(
            Sample::of_process("up 1", 0.0).unwrap_err().to_string(),
            "the page has no process_cpu_seconds_total"
        );
    }

    #[test]
    fn a_pod_is_timed_by_its_samples_and_not_by_the_page() {
        let sample = |cpu: f64, millis: u32| {
            let page = format!(
                "pod_cpu_usage_seconds_total{{namespace=\"n\",pod=\"etcd-2\"}} 99 1\n\
                 pod_cpu_usage_seconds_total{{namespace=\"n\",pod=\"etcd\"}} {cpu} {millis}\n\
                 pod_memory_working_set_bytes{{namespace=\"n\",pod=\"etcd\"}} 1048576 {millis}\n"
            );
            Sample::of_pod(&page, "n", "etcd", 500.0).unwrap()
        };
        let before = sample(1.0, 10_000);
        assert_eq!(sample(3.0, 20_000).since(&before), usage(200.0, 1.0));
        assert_eq!(
            sample(1.0, 10_000).since(&before),
            Err(SampleError::NoNewSample)
        );
    }
}
