//! Runs that stand far from their neighbours, after which the series comes back: Hampel's filter,
//! with a median for each side so that it leaves steps alone.

use super::noise::{deviation, quantile};

const DEVIATIONS: f64 = 3.5;
const LONGEST_BURST: usize = 8;
/// Outliers in a row are taken for a change only if chance would line them up less often than this.
const CHANCE: f64 = 0.01;

/// The newest run is never one: nothing shows yet that the series comes back.
pub fn find(values: &[f64]) -> Vec<bool> {
    let (limit, count) = (DEVIATIONS * deviation(values), values.len() as f64);
    let mut found = vec![false; values.len()];
    let share = mark(values, &mut found, limit, 2) as f64 / count;
    if share > 0.0 {
        // Where outliers are common they also come in longer bursts, and hide each other.
        let is_enough = |burst: &usize| count * share.powi(*burst as i32 + 1) < CHANCE;
        mark(
            values,
            &mut found,
            limit,
            (2..LONGEST_BURST).find(is_enough).unwrap_or(LONGEST_BURST),
        );
    }
    found
}

/// Marks bursts of up to `burst` among the values that aren't marked yet, and returns how many it
/// marked.
fn mark(values: &[f64], found: &mut [bool], limit: f64, burst: usize) -> usize {
    let (places, rest): (Vec<usize>, Vec<f64>) = values
        .iter()
        .enumerate()
        .filter(|(at, _)| !found[*at])
        .unzip();
    let (width, Some(last)) = (2 * burst - 1, rest.len().checked_sub(1)) else {
        return 0;
    };
    if last <= width {
        return 0;
    }
    // The median of `width` values from each place on, with the newest value standing in for those
    // to come.
    let mut window = vec![0.0; width];
    let median = |from: usize| {
        window
            .iter_mut()
            .enumerate()
            .for_each(|(offset, value)| *value = rest[last.min(from + offset)]);
        match window[..] {
            [a, b, c] => a.max(b).min(a.min(b).max(c)),
            _ => quantile(&mut window, 0.5),
        }
    };
    let medians: Vec<f64> = (0..=last).map(median).collect();
    let mut marked = 0;
    for at in 0..last {
        let (before, after) = (medians[at.saturating_sub(width)], medians[at + 1]);
        let before = if at < burst { after } else { before };
        let beyond = (rest[at] - before.max(after)).max(before.min(after) - rest[at]);
        if beyond > limit + (after - before).abs() {
            found[places[at]] = true;
            marked += 1;
        }
    }
    marked
}

/// Whether the newest `count` runs, at the level `new`, may be more of the outliers seen among
/// `runs` earlier ones.
pub fn could_repeat(
    outliers: impl Iterator<Item = f64>,
    runs: usize,
    old: f64,
    new: f64,
    count: usize,
) -> bool {
    let alike = outliers
        .filter(|value| (value - new).abs() < (value - old).abs())
        .count();
    (alike as f64 / runs as f64).powf(count as f64) >= CHANCE
}
