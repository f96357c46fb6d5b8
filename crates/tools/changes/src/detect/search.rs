//! Which changes to put to the judge. Seeded binary segmentation proposes too many, and the weakest
//! go one by one.
//!
//! Bounds are the first index of each segment, and then the series' length.

use std::collections::BTreeSet;

use super::{
    evidence::{Judge, Model, NEWEST},
    sums::Sums,
};

/// Of every segment but the newest. Anything shorter is a burst of outliers.
const SHORTEST: usize = 3;
/// The most neighbouring changes that are judged together.
const LARGEST_GROUP: usize = 8;
const ROUNDS: usize = 3;

pub fn bounds(judge: &Judge) -> Vec<usize> {
    let mut bounds = propose(judge.sums);
    for _ in 0..ROUNDS {
        let before = bounds.clone();
        bounds = prune(judge, &bounds);
        relocate(judge, &mut bounds);
        prune_groups(judge, &mut bounds);
        bounds = split(judge, &bounds);
        if bounds == before {
            break;
        }
    }
    // In a short series a small change can starve a large one of runs, and both fall. The large one
    // comes back here.
    split(judge, &prune(judge, &bounds))
}

/// The places where a change may cut the stretch `from..to`.
fn cuts(sums: &Sums, from: usize, to: usize) -> std::ops::Range<usize> {
    from + SHORTEST..if to == sums.values.len() {
        to
    } else {
        (to + 1).saturating_sub(SHORTEST)
    }
}

/// The best cut of each seeded interval, strongest first.
fn propose(sums: &Sums) -> Vec<usize> {
    let count = sums.values.len();
    let threshold = 2.0 * (count as f64).ln() * sums.deviation.powi(2);
    let mut found = Vec::new();
    let mut length = count;
    while length >= 2 * SHORTEST {
        for from in (0..count - length)
            .step_by(length / 2)
            .chain([count - length])
        {
            let (to, mean) = (
                from + length,
                sums.total(from..from + length) / length as f64,
            );
            let (mut best, mut most) = (None, threshold);
            for cut in cuts(sums, from, to) {
                let excess = sums.total(from..cut) - mean * (cut - from) as f64;
                let (gain, weight) = (
                    excess * excess * length as f64,
                    ((cut - from) * (to - cut)) as f64,
                );
                if gain > most * weight {
                    (best, most) = (Some(cut), gain / weight);
                }
            }
            found.extend(best.map(|cut| (most, from, cut, to)));
        }
        length /= 2;
    }
    found.sort_unstable_by(|a, b| b.0.total_cmp(&a.0));
    let mut bounds = BTreeSet::from([0, count]);
    for (_, from, cut, to) in found {
        if bounds.range(from + 1..to).next().is_none() {
            bounds.insert(cut);
        }
    }
    bounds.into_iter().collect()
}

/// Drops the weakest change until each of the rest stands between its neighbours.
fn prune(judge: &Judge, bounds: &[usize]) -> Vec<usize> {
    let mut left: BTreeSet<usize> = bounds.iter().copied().collect();
    let neighbours = |left: &BTreeSet<usize>, cut| {
        Some([
            *left.range(..cut).next_back()?,
            *left.range(cut + 1..).next()?,
        ])
    };
    // The bits of a positive number sort as it does.
    let weakness = |left: &BTreeSet<usize>, cut| {
        let [from, to] = neighbours(left, cut)?;
        let margin = judge.margin(&[from, cut, to]).0;
        (margin <= 0.0).then(|| (margin.abs().to_bits(), cut))
    };
    let mut weak: BTreeSet<_> = bounds
        .iter()
        .filter_map(|&cut| weakness(&left, cut))
        .collect();
    while let Some((_, cut)) = weak.pop_last() {
        let beside = neighbours(&left, cut).unwrap_or_default();
        for stale in beside.into_iter().filter_map(|cut| weakness(&left, cut)) {
            weak.remove(&stale);
        }
        left.remove(&cut);
        weak.extend(beside.into_iter().filter_map(|cut| weakness(&left, cut)));
    }
    left.into_iter().collect()
}

/// Drops changes that stand only by leaning on each other, as the stairs of a slope and the two
/// ends of a bump do.
fn prune_groups(judge: &Judge, bounds: &mut Vec<usize>) {
    for size in 2..=LARGEST_GROUP {
        let mut first = 0;
        while let Some(group) = bounds.get(first..first + size + 2) {
            if judge.margin(group).0 > 0.0 {
                first += 1;
            } else {
                bounds.drain(first + 1..=first + size);
            }
        }
    }
}

fn relocate(judge: &Judge, bounds: &mut [usize]) {
    for index in 1..bounds.len() - 1 {
        let (from, to) = (bounds[index - 1], bounds[index + 1]);
        let model = judge.margin(&bounds[index - 1..=index + 1]).1;
        bounds[index] = best_cut(judge.sums, model, from, to, 0).unwrap_or(bounds[index]);
    }
}

/// Gives each segment one more change, if it has one that stands.
fn split(judge: &Judge, bounds: &[usize]) -> Vec<usize> {
    let (mut more, count) = (vec![0], judge.sums.values.len());
    for pair in bounds.windows(2) {
        let (from, to) = (pair[0], pair[1]);
        // Changes among the newest runs cost less, so the best of those is tried beside the best of
        // all.
        let earliest = [0, count.saturating_sub(NEWEST.len())];
        let tries = earliest
            .into_iter()
            .flat_map(|earliest| Model::ALL.map(|model| (earliest, model)));
        let judged = tries.filter_map(|(earliest, model)| {
            let cut = best_cut(judge.sums, model, from, to, earliest)?;
            Some((judge.margin_with(&[from, cut, to], model), cut))
        });
        let best = judged
            .filter(|(margin, _)| *margin > 0.0)
            .max_by(|a, b| a.0.total_cmp(&b.0));
        more.extend(best.map(|(_, cut)| cut).into_iter().chain([to]));
    }
    more
}

fn best_cut(sums: &Sums, model: Model, from: usize, to: usize, earliest: usize) -> Option<usize> {
    let (places, mut best, mut least) = (cuts(sums, from, to), None, f64::INFINITY);
    for cut in places.start.max(earliest)..places.end {
        let error = model.error([sums.moments(from..cut), sums.moments(cut..to)].into_iter());
        if error < least {
            (best, least) = (Some(cut), error);
        }
    }
    best
}
