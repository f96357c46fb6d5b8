//! Finds outliers: runs that lie far from their neighbours, after which the series comes back.
//!
//! It is a Hampel filter, with one median for each side so that a step isn't taken for outliers.

use super::noise::{deviation, quantile};

/// An outlier lies this many standard deviations beyond its neighbours.
const DEVIATIONS: f64 = 3.5;
/// The most outliers in a row that the first pass looks for.
const USUAL_BURST: usize = 2;
const MAX_BURST: usize = 8;
/// Outliers in a row count as a change only if chance would line them up less often than this.
const CHANCE: f64 = 0.01;

/// Returns for each value whether it is an outlier. The newest never is, since nothing shows yet
/// that the series comes back.
pub fn find(values: &[f64]) -> Vec<bool> {
    let limit = DEVIATIONS * deviation(values);
    let count = values.len() as f64;
    let mut is_outlier = vec![false; values.len()];
    let share = mark(values, &mut is_outlier, limit, USUAL_BURST) as f64 / count;
    if share > 0.0 {
        // Where outliers are common they also come in longer bursts, and hide each other.
        let is_longer_unlikely = |burst: &usize| count * share.powi(*burst as i32 + 1) < CHANCE;
        let burst = (USUAL_BURST..MAX_BURST).find(is_longer_unlikely);
        mark(values, &mut is_outlier, limit, burst.unwrap_or(MAX_BURST));
    }
    is_outlier
}

/// Marks bursts of up to `burst` outliers among the values that aren't marked yet, and returns how
/// many it marked.
fn mark(values: &[f64], is_outlier: &mut [bool], limit: f64, burst: usize) -> usize {
    let unmarked = values.iter().enumerate().filter(|(at, _)| !is_outlier[*at]);
    let (indexes, rest): (Vec<usize>, Vec<f64>) = unmarked.unzip();
    let width = 2 * burst - 1;
    if rest.len() <= width + 1 {
        return 0;
    }
    let medians = medians_ahead(&rest, width);
    let mut marked = 0;
    for at in 0..rest.len() - 1 {
        let after = medians[at + 1];
        // The first runs have too few before them, and are judged by what follows alone.
        let before = if at < burst {
            after
        } else {
            medians[at.saturating_sub(width)]
        };
        let distance = (rest[at] - before.max(after)).max(before.min(after) - rest[at]);
        if distance > limit + (after - before).abs() {
            is_outlier[indexes[at]] = true;
            marked += 1;
        }
    }
    marked
}

/// For each index, the median of the `width` values from there on. Beyond the end, the last value
/// is repeated.
fn medians_ahead(values: &[f64], width: usize) -> Vec<f64> {
    let last = values.len() - 1;
    let mut window = vec![0.0; width];
    let median = |from: usize| {
        for (offset, value) in window.iter_mut().enumerate() {
            *value = values[last.min(from + offset)];
        }
        match window[..] {
            // The usual width, which is much faster without a sort.
            [a, b, c] => a.max(b).min(a.min(b).max(c)),
            _ => quantile(&mut window, 0.5),
        }
    };
    (0..=last).map(median).collect()
}

/// Whether `in_a_row` outliers could be chance, given that `outliers` like them were seen among
/// `runs` earlier runs.
pub fn could_be_chance(outliers: usize, runs: usize, in_a_row: usize) -> bool {
    (outliers as f64 / runs as f64).powf(in_a_row as f64) >= CHANCE
}
