//! Searches for change points. Seeded binary segmentation proposes too many, and the weakest are
//! dropped one by one.
//!
//! A *cut* is one of the inner bounds: the index at which a change begins.

use std::collections::BTreeSet;
use std::ops::Range;

use super::scoring::{Model, NEWEST_PENALTIES, Scorer};
use super::sums::Sums;

/// Every segment but the newest has at least this many runs. Anything shorter is a burst of
/// outliers.
const MIN_SEGMENT: usize = 3;
/// The most neighbouring changes that are scored together.
const MAX_GROUP: usize = 8;
const MAX_ROUNDS: usize = 3;

/// Returns the bounds of the series' segments.
pub fn find_bounds(scorer: &Scorer) -> Vec<usize> {
    let mut bounds = propose(scorer.sums);
    for _ in 0..MAX_ROUNDS {
        let before = bounds.clone();
        bounds = prune(scorer, &bounds);
        relocate(scorer, &mut bounds);
        prune_groups(scorer, &mut bounds);
        bounds = split(scorer, &bounds);
        if bounds == before {
            break;
        }
    }
    // In a short series, a small change can leave a large one with too few runs, and pruning then
    // drops both. The last split brings the large one back.
    split(scorer, &prune(scorer, &bounds))
}

/// The indexes at which the stretch `from..to` may be cut.
fn possible_cuts(sums: &Sums, from: usize, to: usize) -> Range<usize> {
    let is_newest = to == sums.values.len();
    let end = if is_newest {
        to
    } else {
        (to + 1).saturating_sub(MIN_SEGMENT)
    };
    from + MIN_SEGMENT..end
}

/// The best cut of one interval.
struct Proposal {
    interval: Range<usize>,
    cut: usize,
    /// The squared error that the cut saves.
    gain: f64,
}

/// Seeded binary segmentation. It finds the best cut of overlapping intervals of every scale. Then,
/// strongest first, it accepts each cut whose interval has no accepted cut yet.
fn propose(sums: &Sums) -> Vec<usize> {
    let count = sums.values.len();
    let threshold = 2.0 * (count as f64).ln() * sums.deviation.powi(2);
    let mut proposals = Vec::new();
    let mut length = count;
    while length >= 2 * MIN_SEGMENT {
        let last_start = count - length;
        for from in (0..last_start).step_by(length / 2).chain([last_start]) {
            proposals.extend(best_step(sums, from..from + length, threshold));
        }
        length /= 2;
    }
    proposals.sort_unstable_by(|a, b| b.gain.total_cmp(&a.gain));
    let mut bounds = BTreeSet::from([0, count]);
    for Proposal { interval, cut, .. } in proposals {
        if bounds
            .range(interval.start + 1..interval.end)
            .next()
            .is_none()
        {
            bounds.insert(cut);
        }
    }
    bounds.into_iter().collect()
}

/// The best cut of the interval into two levels, if it gains more than `threshold`.
fn best_step(sums: &Sums, interval: Range<usize>, threshold: f64) -> Option<Proposal> {
    let Range {
        start: from,
        end: to,
    } = interval;
    let length = interval.len() as f64;
    let mean = sums.total(from..to) / length;
    let mut best = None;
    let mut gain = threshold;
    for cut in possible_cuts(sums, from, to) {
        let excess = sums.total(from..cut) - mean * (cut - from) as f64;
        // The gain is the ratio of these two. This loop is hot, so it divides only for a new best.
        let numerator = excess * excess * length;
        let denominator = ((cut - from) * (to - cut)) as f64;
        if numerator > gain * denominator {
            best = Some(cut);
            gain = numerator / denominator;
        }
    }
    best.map(|cut| Proposal {
        interval,
        cut,
        gain,
    })
}

/// Drops the weakest change until each of the rest is significant between its neighbours.
fn prune(scorer: &Scorer, bounds: &[usize]) -> Vec<usize> {
    let mut left: BTreeSet<usize> = bounds.iter().copied().collect();
    let neighbours = |left: &BTreeSet<usize>, cut| {
        Some([
            *left.range(..cut).next_back()?,
            *left.range(cut + 1..).next()?,
        ])
    };
    // The key by which an insignificant cut sorts in `weak`. The bits of a positive float sort as
    // its value does.
    let weakness = |left: &BTreeSet<usize>, cut| {
        let [from, to] = neighbours(left, cut)?;
        let margin = scorer.score(&[from, cut, to]).margin;
        (margin <= 0.0).then(|| (margin.abs().to_bits(), cut))
    };
    let mut weak: BTreeSet<_> = bounds
        .iter()
        .filter_map(|&cut| weakness(&left, cut))
        .collect();
    while let Some((_, cut)) = weak.pop_last() {
        // Dropping a cut changes its neighbours' scores.
        let beside = neighbours(&left, cut).unwrap_or_default();
        for stale in beside.into_iter().filter_map(|cut| weakness(&left, cut)) {
            weak.remove(&stale);
        }
        left.remove(&cut);
        weak.extend(beside.into_iter().filter_map(|cut| weakness(&left, cut)));
    }
    left.into_iter().collect()
}

/// Drops groups of changes that are each significant beside the others, but not all together. The
/// stairs of a slope and the two ends of a small bump are such groups.
fn prune_groups(scorer: &Scorer, bounds: &mut Vec<usize>) {
    for size in 2..=MAX_GROUP {
        let mut first = 0;
        while let Some(group) = bounds.get(first..first + size + 2) {
            if scorer.score(group).margin > 0.0 {
                first += 1;
            } else {
                bounds.drain(first + 1..=first + size);
            }
        }
    }
}

/// Moves each cut to the best position between its neighbours.
fn relocate(scorer: &Scorer, bounds: &mut [usize]) {
    for index in 1..bounds.len() - 1 {
        let model = scorer.score(&bounds[index - 1..=index + 1]).model;
        if let Some(cut) = best_cut(scorer.sums, model, bounds[index - 1], bounds[index + 1], 0) {
            bounds[index] = cut;
        }
    }
}

/// Adds one more change to each segment that has a significant one.
fn split(scorer: &Scorer, bounds: &[usize]) -> Vec<usize> {
    // Changes among the newest runs have a lower penalty, so the best of those is tried as well as
    // the best of all.
    let first_newest = scorer
        .sums
        .values
        .len()
        .saturating_sub(NEWEST_PENALTIES.len());
    let mut more = vec![0];
    for &[from, to] in bounds.array_windows() {
        let mut best = None;
        for earliest in [0, first_newest] {
            for model in Model::ALL {
                let Some(cut) = best_cut(scorer.sums, model, from, to, earliest) else {
                    continue;
                };
                let margin = scorer.margin(&[from, cut, to], model);
                if margin > 0.0 && best.is_none_or(|(best_margin, _)| margin >= best_margin) {
                    best = Some((margin, cut));
                }
            }
        }
        more.extend(best.map(|(_, cut)| cut));
        more.push(to);
    }
    more
}

/// The cut of `from..to`, at `earliest` or later, that leaves the least error with this model.
fn best_cut(sums: &Sums, model: Model, from: usize, to: usize, earliest: usize) -> Option<usize> {
    let cuts = possible_cuts(sums, from, to);
    let mut best = None;
    let mut least_error = f64::INFINITY;
    for cut in cuts.start.max(earliest)..cuts.end {
        let error = model.error([sums.moments(from..cut), sums.moments(cut..to)].into_iter());
        if error < least_error {
            best = Some(cut);
            least_error = error;
        }
    }
    best
}
