//! Where a series changes. Pure arithmetic: `docs/changes.md` has the method.

mod evidence;
mod noise;
mod outliers;
mod rounding;
mod search;
mod sums;

use std::ops::Range;

use evidence::Judge;
use sums::Sums;

/// With fewer values, nothing can be told from noise.
pub const FEWEST_RUNS: usize = 4;

/// A stretch between two changes.
#[derive(Clone, Debug, PartialEq)]
pub struct Segment {
    pub runs: Range<usize>,
    /// Of all its values, as Orion takes it.
    pub mean: f64,
    /// The mean without the outliers.
    pub level: f64,
    /// The fitted values at its first and last run, if it rises or falls beyond doubt.
    pub trend: Option<(f64, f64)>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Shape {
    /// In order. Each but the first begins with a change.
    pub segments: Vec<Segment>,
    pub outliers: Vec<usize>,
    /// A jump in the newest runs that is no change, because earlier outliers were like it.
    pub excused: Option<Jump>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Jump {
    /// How many runs show it.
    pub runs: usize,
    pub before: f64,
    pub after: f64,
}

/// Indexes are those of `series`, in which NaN is a run without a value.
pub fn detect(series: &[f64]) -> Shape {
    let (runs, values): (Vec<usize>, Vec<f64>) = series
        .iter()
        .copied()
        .enumerate()
        .filter(|(_, v)| !v.is_nan())
        .unzip();
    if values.is_empty() {
        return Shape::default();
    }
    let is_outlier = outliers::find(&values);
    let (kept, aside): (Vec<usize>, Vec<usize>) =
        (0..values.len()).partition(|&index| !is_outlier[index]);
    let clean: Vec<f64> = kept.iter().map(|&index| values[index]).collect();
    let sums = Sums::new(&clean);
    let judge = Judge::new(&sums);
    let mut bounds = if values.len() < FEWEST_RUNS {
        vec![0, clean.len()]
    } else {
        search::bounds(&judge)
    };
    if bounds.len() > 2
        && let Some(tick) = crate::tick::tick(&clean)
    {
        bounds = rounding::without_stairs(&sums, &bounds, tick);
    }

    let mut excused = None;
    if let [.., before, last, end] = bounds[..] {
        let (old, new) = (mean(&clean[before..last]), mean(&clean[last..end]));
        let earlier = aside
            .iter()
            .filter(|&&index| index < kept[last - 1])
            .map(|&index| values[index]);
        if outliers::could_repeat(earlier, kept[last], old, new, end - last) {
            bounds.remove(bounds.len() - 2);
            excused = Some(Jump {
                runs: end - last,
                before: old,
                after: new,
            });
        }
    }

    let levels: Vec<f64> = bounds
        .windows(2)
        .map(|pair| mean(&clean[pair[0]..pair[1]]))
        .collect();
    // An outlier just before a change, and on its side, is the change's first run.
    let start = |segment: usize| match segment {
        0 => 0,
        _ if segment == levels.len() => values.len(),
        _ => {
            let is_new = |index: &usize| {
                (values[*index] - levels[segment]).abs()
                    < (values[*index] - levels[segment - 1]).abs()
            };
            let (last_old, first_new) = (kept[bounds[segment] - 1], kept[bounds[segment]]);
            (last_old + 1..first_new)
                .rev()
                .take_while(is_new)
                .last()
                .unwrap_or(first_new)
        }
    };
    let segment = |index: usize| {
        let (from, to, within) = (
            start(index),
            start(index + 1),
            bounds[index]..bounds[index + 1],
        );
        Segment {
            runs: runs[from]..runs[to - 1] + 1,
            mean: mean(&values[from..to]),
            level: levels[index],
            trend: judge.slopes(within.clone()).then(|| sums.line(within)),
        }
    };
    let outliers = aside.iter().map(|&at| runs[at]).collect();
    Shape {
        segments: (0..levels.len()).map(segment).collect(),
        outliers,
        excused,
    }
}

fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}
