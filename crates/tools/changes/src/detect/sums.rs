//! Running sums, from which any stretch's least-squares fit follows in constant time.

use std::ops::Range;

/// A straight line over a stretch, given by its values at the stretch's first and last run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Line {
    pub first: f64,
    pub last: f64,
}

pub fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

pub struct Sums {
    /// The series, centred and scaled to at most 1, so that neither a large offset nor a large unit
    /// costs precision.
    pub values: Vec<f64>,
    /// The standard deviation of the noise in `values`.
    pub deviation: f64,
    centre: f64,
    scale: f64,
    /// The entry at each index sums the values before that index.
    totals: Vec<Totals>,
}

#[derive(Clone, Copy, Default)]
struct Totals {
    values: f64,
    squares: f64,
    weighted_by_index: f64,
    squared_steps: f64,
}

/// A stretch's sums of squares and products about its own means, where x is the index and y the
/// value. The sum of several stretches' moments fits one slope to them all.
#[derive(Clone, Copy, Default)]
pub struct Moments {
    pub xx: f64,
    pub xy: f64,
    pub yy: f64,
}

impl Moments {
    pub fn slope(self) -> f64 {
        if self.xx > 0.0 {
            self.xy / self.xx
        } else {
            0.0
        }
    }

    /// The squared error that the best line leaves.
    pub fn line_error(self) -> f64 {
        self.yy - self.slope() * self.xy
    }
}

impl std::iter::Sum for Moments {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), |sum, other| Self {
            xx: sum.xx + other.xx,
            xy: sum.xy + other.xy,
            yy: sum.yy + other.yy,
        })
    }
}

impl Sums {
    pub fn new(values: &[f64]) -> Self {
        let centre = mean(values);
        let scale = values
            .iter()
            .map(|value| (value - centre).abs())
            .fold(f64::MIN_POSITIVE, f64::max);
        let values: Vec<f64> = values
            .iter()
            .map(|value| (value - centre) / scale)
            .collect();
        let mut totals = Vec::with_capacity(values.len() + 1);
        let mut sum = Totals::default();
        totals.push(sum);
        for (index, value) in values.iter().enumerate() {
            sum.values += value;
            sum.squares += value * value;
            sum.weighted_by_index += index as f64 * value;
            sum.squared_steps += (value - values[index.saturating_sub(1)]).powi(2);
            totals.push(sum);
        }
        Self {
            deviation: super::noise::deviation(&values),
            values,
            centre,
            scale,
            totals,
        }
    }

    pub fn total(&self, stretch: Range<usize>) -> f64 {
        self.totals[stretch.end].values - self.totals[stretch.start].values
    }

    pub fn moments(&self, stretch: Range<usize>) -> Moments {
        let from = self.totals[stretch.start];
        let to = self.totals[stretch.end];
        let count = stretch.len() as f64;
        let total = to.values - from.values;
        let middle = (stretch.start + stretch.end - 1) as f64 / 2.0;
        Moments {
            xx: count * (count * count - 1.0) * (1.0 / 12.0),
            xy: to.weighted_by_index - from.weighted_by_index - middle * total,
            yy: to.squares - from.squares - total * total / count,
        }
    }

    /// The sum of squared differences between neighbouring residuals, about a line of this slope.
    pub fn roughness(&self, stretch: Range<usize>, slope: f64) -> f64 {
        let squares =
            self.totals[stretch.end].squared_steps - self.totals[stretch.start + 1].squared_steps;
        let rise = self.values[stretch.end - 1] - self.values[stretch.start];
        squares - 2.0 * slope * rise + (stretch.len() - 1) as f64 * slope * slope
    }

    /// The least-squares line, in the series' own unit.
    pub fn line(&self, stretch: Range<usize>) -> Line {
        let count = stretch.len() as f64;
        let middle = self.total(stretch.clone()) / count;
        let half_rise = self.moments(stretch).slope() * (count - 1.0) / 2.0;
        Line {
            first: self.centre + self.scale * (middle - half_rise),
            last: self.centre + self.scale * (middle + half_rise),
        }
    }
}
