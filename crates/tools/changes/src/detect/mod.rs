//! Finds where a series of values changes. It is pure arithmetic, and `docs/changes.md` describes
//! the method.
//!
//! [`detect`] sets outliers aside (`outliers.rs`), searches for change points (`search.rs`), keeps
//! those that fit significantly better than none (`scoring.rs`), and drops those that only rounding
//! has caused (`rounding.rs`).
//!
//! These files describe a segmentation by its *bounds*: the first index of each segment, followed
//! by the length of the series.

mod noise;
mod outliers;
mod rounding;
mod scoring;
mod search;
mod sums;

use std::ops::Range;

use self::scoring::Scorer;
pub use self::sums::Line;
use self::sums::{Sums, mean};
use crate::tick::tick;

/// With fewer values than this, no change can be told from noise.
pub const MIN_RUNS: usize = 4;

/// The runs between two changes.
#[derive(Clone, Debug, PartialEq)]
pub struct Segment {
    pub runs: Range<usize>,
    /// The mean of all its values, as Orion takes it.
    pub mean: f64,
    /// The mean without the outliers.
    pub level: f64,
    /// The fitted line, if the segment rises or falls significantly.
    pub trend: Option<Line>,
}

/// What [`detect`] has found in a series.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Segmentation {
    /// The segments, in order. Each but the first begins with a change.
    pub segments: Vec<Segment>,
    /// The runs that are outliers, in order.
    pub outliers: Vec<usize>,
    /// A jump in the newest runs that doesn't count as a change, because earlier outliers were like
    /// it.
    pub ignored_jump: Option<Jump>,
}

/// A jump from one level to another.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Jump {
    /// How many runs show it.
    pub runs: usize,
    pub before: f64,
    pub after: f64,
}

/// Finds the changes in `series`, in which NaN is a run without a value. The result's run numbers
/// are indexes into `series`.
pub fn detect(series: &[f64]) -> Segmentation {
    let Some(series) = Series::new(series) else {
        return Segmentation::default();
    };
    let sums = Sums::new(&series.clean);
    let scorer = Scorer::new(&sums);
    let mut bounds = if series.values.len() < MIN_RUNS {
        vec![0, series.clean.len()]
    } else {
        search::find_bounds(&scorer)
    };
    if bounds.len() > 2
        && let Some(tick) = tick(&series.clean)
    {
        bounds = rounding::without_stairs(&sums, &bounds, tick);
    }
    let ignored_jump = series.jump_like_outliers(&bounds);
    if ignored_jump.is_some() {
        bounds.remove(bounds.len() - 2);
    }
    Segmentation {
        segments: series.segments(&bounds, &scorer),
        outliers: series.outliers.iter().map(|&at| series.runs[at]).collect(),
        ignored_jump,
    }
}

/// A series with its gaps and its outliers taken out. The bounds are indexes into `clean`.
struct Series {
    /// The values without the gaps, and the run of each.
    values: Vec<f64>,
    runs: Vec<usize>,
    /// The values without the outliers too, and the index of each in `values`.
    clean: Vec<f64>,
    kept: Vec<usize>,
    /// The indexes of the outliers in `values`.
    outliers: Vec<usize>,
}

impl Series {
    /// Returns `None` if no run has a value.
    fn new(series: &[f64]) -> Option<Self> {
        let known = series.iter().copied().enumerate();
        let (runs, values): (Vec<_>, Vec<_>) = known.filter(|(_, value)| !value.is_nan()).unzip();
        if values.is_empty() {
            return None;
        }
        let is_outlier = outliers::find(&values);
        let (outliers, kept): (Vec<_>, Vec<_>) = (0..values.len()).partition(|&at| is_outlier[at]);
        let clean = kept.iter().map(|&at| values[at]).collect();
        Some(Self {
            values,
            runs,
            clean,
            kept,
            outliers,
        })
    }

    /// Returns the last change, if its runs may only be more of the earlier outliers.
    fn jump_like_outliers(&self, bounds: &[usize]) -> Option<Jump> {
        let &[previous, last, end] = bounds.last_chunk()?;
        let jump = Jump {
            runs: end - last,
            before: mean(&self.clean[previous..last]),
            after: mean(&self.clean[last..end]),
        };
        let earlier = self.outliers.iter().filter(|&&at| at < self.kept[last - 1]);
        let alike = earlier.filter(|&&at| is_nearer(self.values[at], jump.after, jump.before));
        outliers::could_be_chance(alike.count(), self.kept[last], jump.runs).then_some(jump)
    }

    fn segments(&self, bounds: &[usize], scorer: &Scorer) -> Vec<Segment> {
        let stretches: Vec<_> = bounds.array_windows().map(|&[from, to]| from..to).collect();
        let levels: Vec<_> = stretches
            .iter()
            .map(|it| mean(&self.clean[it.clone()]))
            .collect();
        let mut segments = Vec::with_capacity(levels.len());
        let mut from = 0;
        for (index, stretch) in stretches.into_iter().enumerate() {
            let level = levels[index];
            let to = match levels.get(index + 1) {
                Some(&next_level) => self.first_of_change(stretch.end, level, next_level),
                None => self.values.len(),
            };
            let has_trend = scorer.has_trend(stretch.clone());
            segments.push(Segment {
                runs: self.runs[from]..self.runs[to - 1] + 1,
                mean: mean(&self.values[from..to]),
                level,
                trend: has_trend.then(|| scorer.sums.line(stretch)),
            });
            from = to;
        }
        segments
    }

    /// The index in `values` at which the change at `bound` begins. Outliers just before it belong
    /// to the change if they are nearer to the new level.
    fn first_of_change(&self, bound: usize, old_level: f64, new_level: f64) -> usize {
        let last_old = self.kept[bound - 1];
        let mut first = self.kept[bound];
        while first > last_old + 1 && is_nearer(self.values[first - 1], new_level, old_level) {
            first -= 1;
        }
        first
    }
}

fn is_nearer(value: f64, to: f64, than: f64) -> bool {
    (value - to).abs() < (value - than).abs()
}
