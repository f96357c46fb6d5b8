//! A histogram of durations, with fixed buckets.

use std::time::Duration;

use plimsoll_base::prometheus::Encoder;

/// Each bucket's upper bound, in milliseconds and as a label's text.
const BOUNDS: [(u64, &str); 16] = [
    (1, "0.001"),
    (5, "0.005"),
    (10, "0.01"),
    (25, "0.025"),
    (50, "0.05"),
    (100, "0.1"),
    (250, "0.25"),
    (500, "0.5"),
    (1_000, "1"),
    (2_500, "2.5"),
    (5_000, "5"),
    (10_000, "10"),
    (30_000, "30"),
    (60_000, "60"),
    (180_000, "180"),
    (600_000, "600"),
];

#[derive(Clone, Default)]
pub struct Histogram {
    /// The count of each bucket alone, without the buckets below it.
    buckets: [u32; BOUNDS.len()],
    pub count: u64,
    sum: Duration,
}

impl Histogram {
    pub fn add(&mut self, took: Duration) {
        if let Some(index) = BOUNDS
            .iter()
            .position(|(millis, _)| took <= Duration::from_millis(*millis))
        {
            self.buckets[index] = self.buckets[index].saturating_add(1);
        }
        self.count += 1;
        self.sum += took;
    }

    /// Writes the histogram as one series of the metric `name`.
    pub fn encode(&self, encoder: &mut Encoder, name: &str, labels: &[&str]) {
        let bounds = BOUNDS.iter().map(|(_, bound)| bound);
        let buckets = bounds.zip(self.buckets.map(u64::from));
        encoder.histogram(name, labels, buckets, self.sum.as_secs_f64(), self.count);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn buckets_add_up() {
        let mut histogram = Histogram::default();
        for millis in [5, 6, 700_000] {
            histogram.add(Duration::from_millis(millis));
        }
        let mut text = Vec::new();
        histogram.encode(&mut Encoder::new(&mut text), "t", &[]);
        let text = String::from_utf8(text).unwrap();
        assert!(text.starts_with(
            "t_bucket{le=\"0.001\"} 0\nt_bucket{le=\"0.005\"} 1\nt_bucket{le=\"0.01\"} 2\n"
        ));
        let end = "{le=\"600\"} 2\nt_bucket{le=\"+Inf\"} 3\nt_sum 700.011\nt_count 3\n";
        assert!(text.ends_with(end), "{text}");
    }
}
