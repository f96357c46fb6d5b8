//! A slow trend in a rounded metric is a staircase with hardly any noise, so that each stair passes
//! for a change.

use super::sums::Sums;

/// In ticks: the highest stair, the least rise of a staircase (three stairs), and how far it may
/// stray from its line.
const STAIR: f64 = 1.5;
const LEAST_RISE: f64 = 2.5;
const STRAY: f64 = 1.0;

/// Drops the changes that rounding a straight line to `tick` would give. A stretch that fits no
/// line is cut where it strays most, and its parts are tried.
pub fn without_stairs(sums: &Sums, bounds: &[usize], tick: f64) -> Vec<usize> {
    let ends: Vec<(f64, f64)> = bounds
        .windows(2)
        .map(|pair| sums.line(pair[0]..pair[1]))
        .collect();
    let jumps = (1..ends.len()).filter(|&cut| (ends[cut].0 - ends[cut - 1].1).abs() > STAIR * tick);
    let edges: Vec<usize> = [0].into_iter().chain(jumps).chain([ends.len()]).collect();
    let mut groups: Vec<_> = edges.windows(2).map(|pair| (pair[0], pair[1])).collect();
    let mut stays = vec![true; bounds.len()];
    while let Some((from, to)) = groups.pop() {
        let heights = || {
            ends[from..to]
                .iter()
                .flat_map(|&(first, last)| [first, last])
        };
        let span = heights().fold(f64::MIN, f64::max) - heights().fold(f64::MAX, f64::min);
        if to - from < 2 || span < LEAST_RISE * tick {
            continue;
        }
        let (first, last) = sums.line(bounds[from]..bounds[to]);
        let slope = (last - first) / (bounds[to] - bounds[from] - 1) as f64;
        let stray =
            |run: usize, value: f64| (value - first - slope * (run - bounds[from]) as f64).abs();
        let strays = (from..to).flat_map(|at| {
            [
                (stray(bounds[at], ends[at].0), at),
                (stray(bounds[at + 1] - 1, ends[at].1), at + 1),
            ]
        });
        match strays.max_by(|a, b| a.0.total_cmp(&b.0)) {
            Some((most, cut)) if most > STRAY * tick => {
                let cut = cut.clamp(from + 1, to - 1);
                groups.extend([(from, cut), (cut, to)]);
            }
            _ if (ends[to - 1].1 - ends[from].0).abs() >= LEAST_RISE * tick => {
                stays[from + 1..to].fill(false)
            }
            _ => {}
        }
    }
    bounds
        .iter()
        .zip(stays)
        .filter_map(|(&bound, stays)| stays.then_some(bound))
        .collect()
}
