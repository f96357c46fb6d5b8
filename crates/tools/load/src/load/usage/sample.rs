//! One instance's counters, out of a page in Prometheus's text format.

const MIB: f64 = (1 << 20) as f64;

#[derive(Debug, PartialEq)]
pub struct Sample {
    cpu_seconds: f64,
    memory_bytes: f64,
    /// When it was taken, in seconds on some one clock.
    at: f64,
    /// When the process began, if it says.
    born: Option<f64>,
}

impl Sample {
    /// From a process's own page, fetched at `now`.
    pub fn of_process(page: &str, now: f64) -> Result<Self, String> {
        let value = |name| series(page, name, &[]).map(|(value, _)| value);
        let (cpu_seconds, memory_bytes) = (
            value("process_cpu_seconds_total")?,
            value("process_resident_memory_bytes")?,
        );
        Ok(Self {
            cpu_seconds,
            memory_bytes,
            at: now,
            born: value("process_start_time_seconds").ok(),
        })
    }

    /// From a node's `/metrics/resource`, whose samples may be older than the page.
    pub fn of_pod(page: &str, namespace: &str, name: &str, now: f64) -> Result<Self, String> {
        let labels = [
            format!("namespace=\"{namespace}\""),
            format!("pod=\"{name}\""),
        ];
        let (cpu_seconds, millis) = series(page, "pod_cpu_usage_seconds_total", &labels)?;
        let (memory_bytes, _) = series(page, "pod_memory_working_set_bytes", &labels)?;
        Ok(Self {
            cpu_seconds,
            memory_bytes,
            at: millis.map_or(now, |millis| millis / 1000.0),
            born: None,
        })
    }

    /// Millicores since then, and MiB now.
    pub fn since(&self, before: &Self) -> Result<[f64; 2], String> {
        // Go works a process's start out anew each time, and may be a second off.
        let is_another = self
            .born
            .zip(before.born)
            .is_some_and(|(now, then)| (now - then).abs() > 1.5);
        match (self.cpu_seconds - before.cpu_seconds, self.at - before.at) {
            (cpu, _) if cpu < 0.0 || is_another => {
                Err("it restarted during the run, or another instance answered".into())
            }
            (_, elapsed) if elapsed <= 0.0 => {
                Err("its node took no new sample: the run was too short".into())
            }
            (cpu, elapsed) => Ok([cpu / elapsed * 1000.0, self.memory_bytes / MIB]),
        }
    }
}

/// The value and the timestamp of the first series that has these labels.
fn series(page: &str, name: &str, labels: &[String]) -> Result<(f64, Option<f64>), String> {
    let read = |line: &str| {
        let rest = line
            .strip_prefix(name)
            .filter(|rest| rest.starts_with([' ', '{']))?;
        let (own, figures) = rest.rsplit_once('}').unwrap_or(("", rest));
        labels
            .iter()
            .all(|label| own.split(['{', ',']).any(|each| each == label))
            .then_some(())?;
        let mut figures = figures
            .split_whitespace()
            .map(|figure| figure.parse().ok().filter(|it: &f64| it.is_finite()));
        Some((figures.next()??, figures.next().flatten()))
    };
    page.lines()
        .find_map(read)
        .ok_or_else(|| format!("the page has no {name}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_process_is_read_and_its_restart_is_noticed() {
        let sample = |cpu: f64, born: f64, now| {
            let page = format!(
                "# TYPE process_cpu_seconds_total counter\nprocess_cpu_seconds_total_x \
                 9\nprocess_cpu_seconds_total {cpu}\nprocess_resident_memory_bytes \
                 2.097152e+06\nprocess_start_time_seconds {born}\n"
            );
            Sample::of_process(&page, now).unwrap()
        };
        assert_eq!(
            sample(1.5, 7.0, 12.0).since(&sample(1.0, 7.0, 10.0)),
            Ok([250.0, 2.0])
        );
        assert!(
            sample(1.5, 11.0, 12.0)
                .since(&sample(1.0, 7.0, 10.0))
                .unwrap_err()
                .contains("restarted")
        );
        assert_eq!(
            Sample::of_process("up 1", 0.0).unwrap_err(),
            "the page has no process_cpu_seconds_total"
        );
    }

    #[test]
    fn a_pod_is_timed_by_its_samples_and_not_by_the_page() {
        let sample = |cpu: f64, millis: u32| {
            let page = format!(
                "pod_cpu_usage_seconds_total{{namespace=\"n\",pod=\"etcd-2\"}} 99 \
                 1\npod_cpu_usage_seconds_total{{namespace=\"n\",pod=\"etcd\"}} {cpu} \
                 {millis}\npod_memory_working_set_bytes{{namespace=\"n\",pod=\"etcd\"}} 1048576 \
                 {millis}\n"
            );
            Sample::of_pod(&page, "n", "etcd", 500.0).unwrap()
        };
        assert_eq!(
            sample(3.0, 20_000).since(&sample(1.0, 10_000)),
            Ok([200.0, 1.0])
        );
        assert!(
            sample(1.0, 10_000)
                .since(&sample(1.0, 10_000))
                .unwrap_err()
                .contains("too short")
        );
    }
}
