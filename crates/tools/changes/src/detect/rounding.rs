//! Drops the changes that only rounding has caused.
//!
//! A slow trend in a rounded metric looks like a staircase with hardly any noise, so each stair
//! would pass for a change.

use std::ops::Range;

use super::sums::{Line, Sums};

/// A higher step than this, in ticks, is no stair.
const MAX_STAIR: f64 = 1.5;
/// A staircase rises or falls at least this many ticks, which takes three stairs.
const MIN_RISE: f64 = 2.5;
/// A staircase stays within this many ticks of its line.
const MAX_DISTANCE: f64 = 1.0;

/// Returns `bounds` without the changes that rounding a straight line to `tick` would give.
///
/// It looks at groups of neighbouring segments. A group that fits no line is cut where it is
/// farthest from one, and its two parts are tried.
pub fn without_stairs(sums: &Sums, bounds: &[usize], tick: f64) -> Vec<usize> {
    let lines: Vec<_> = bounds
        .array_windows()
        .map(|&[from, to]| sums.line(from..to))
        .collect();
    let is_large_step =
        |&at: &usize| (lines[at].first - lines[at - 1].last).abs() > MAX_STAIR * tick;
    let large_steps = (1..lines.len()).filter(is_large_step);
    let edges: Vec<_> = [0]
        .into_iter()
        .chain(large_steps)
        .chain([lines.len()])
        .collect();
    let mut groups: Vec<_> = edges.array_windows().map(|&[from, to]| from..to).collect();

    let mut is_kept = vec![true; bounds.len()];
    while let Some(group) = groups.pop() {
        let Range { start, end } = group;
        if group.len() < 2 || height(&lines[start..end]) < MIN_RISE * tick {
            continue;
        }
        match farthest_from_line(sums, bounds, &lines, group) {
            Some((distance, cut)) if distance > MAX_DISTANCE * tick => {
                let cut = cut.clamp(start + 1, end - 1);
                groups.extend([start..cut, cut..end]);
            }
            _ if (lines[end - 1].last - lines[start].first).abs() >= MIN_RISE * tick => {
                is_kept[start + 1..end].fill(false);
            }
            _ => {}
        }
    }
    let kept = bounds.iter().zip(is_kept).filter(|(_, is_kept)| *is_kept);
    kept.map(|(&bound, _)| bound).collect()
}

/// The distance between the highest and the lowest point of the lines.
fn height(lines: &[Line]) -> f64 {
    let ends = || lines.iter().flat_map(|line| [line.first, line.last]);
    ends().fold(f64::MIN, f64::max) - ends().fold(f64::MAX, f64::min)
}

/// Fits one line to a group of segments. It returns the greatest distance of a segment's end from
/// that line, and the index of the bound at that end.
fn farthest_from_line(
    sums: &Sums,
    bounds: &[usize],
    lines: &[Line],
    group: Range<usize>,
) -> Option<(f64, usize)> {
    let runs = bounds[group.start]..bounds[group.end];
    let line = sums.line(runs.clone());
    let slope = (line.last - line.first) / (runs.len() - 1) as f64;
    let distance =
        |run: usize, value: f64| (value - line.first - slope * (run - runs.start) as f64).abs();
    let distances = group.flat_map(|at| {
        [
            (distance(bounds[at], lines[at].first), at),
            (distance(bounds[at + 1] - 1, lines[at].last), at + 1),
        ]
    });
    distances.max_by(|(a, _), (b, _)| a.total_cmp(b))
}
