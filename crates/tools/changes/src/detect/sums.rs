//! Running sums, from which any stretch's least-squares fit follows in constant time.

use std::ops::Range;

pub struct Sums {
    /// Centred, and scaled to at most 1, so that neither a large offset nor a large unit costs
    /// precision.
    pub values: Vec<f64>,
    /// Of the noise in `values`.
    pub deviation: f64,
    centre: f64,
    scale: f64,
    totals: Vec<Totals>,
}

#[derive(Clone, Copy, Default)]
struct Totals {
    values: f64,
    squares: f64,
    by_place: f64,
    squared_steps: f64,
}

/// Sums of squares and products about a stretch's own means. Those of stretches that share a slope
/// add up.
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
    pub fn off_line(self) -> f64 {
        self.yy - self.slope() * self.xy
    }
}

impl std::ops::Add for Moments {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            xx: self.xx + other.xx,
            xy: self.xy + other.xy,
            yy: self.yy + other.yy,
        }
    }
}

impl Sums {
    pub fn new(values: &[f64]) -> Self {
        let centre = super::mean(values);
        let scale = values
            .iter()
            .map(|value| (value - centre).abs())
            .fold(f64::MIN_POSITIVE, f64::max);
        let values: Vec<f64> = values
            .iter()
            .map(|value| (value - centre) / scale)
            .collect();
        let (mut totals, mut sum) = (Vec::with_capacity(values.len() + 1), Totals::default());
        totals.push(sum);
        for (place, value) in values.iter().enumerate() {
            sum.values += value;
            sum.squares += value * value;
            sum.by_place += place as f64 * value;
            sum.squared_steps += (value - values[place.saturating_sub(1)]).powi(2);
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
        let (from, to, count) = (
            self.totals[stretch.start],
            self.totals[stretch.end],
            stretch.len() as f64,
        );
        let (total, middle) = (
            to.values - from.values,
            (stretch.start + stretch.end - 1) as f64 / 2.0,
        );
        Moments {
            xx: count * (count * count - 1.0) * (1.0 / 12.0),
            xy: to.by_place - from.by_place - middle * total,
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

    /// The best line's first and last values, in the series' own unit.
    pub fn line(&self, stretch: Range<usize>) -> (f64, f64) {
        let count = stretch.len() as f64;
        let (middle, half) = (
            self.total(stretch.clone()) / count,
            self.moments(stretch).slope() * (count - 1.0) / 2.0,
        );
        (
            self.centre + self.scale * (middle - half),
            self.centre + self.scale * (middle + half),
        )
    }
}
