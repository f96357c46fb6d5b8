//! Durations, counted in fixed buckets.

use std::time::Duration;

/// Each bucket's upper bound, in milliseconds and as a label's text.
#[rustfmt::skip]
pub const BOUNDS: [(u64, &str); 16] = [
    (1, "0.001"), (5, "0.005"), (10, "0.01"), (25, "0.025"), (50, "0.05"), (100, "0.1"), (250, "0.25"), (500, "0.5"),
    (1_000, "1"), (2_500, "2.5"), (5_000, "5"), (10_000, "10"), (30_000, "30"), (60_000, "60"), (180_000, "180"),
    (600_000, "600"),
];

#[derive(Clone, Default)]
pub struct Histogram {
    /// Each without those below it.
    pub buckets: [u32; BOUNDS.len()],
    pub count: u64,
    pub sum: Duration,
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
}
