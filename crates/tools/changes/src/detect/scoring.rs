//! Scores a set of change points by a penalised likelihood ratio. They must fit the series better
//! than one level does, and better than one straight line.

use std::ops::Range;

use super::sums::{Moments, Sums};

/// The penalty for a change that is followed by only 1, 2, ... runs. These are the squared normal
/// quantiles for two-sided chances of 0.2%, 0.4%, 0.3%, 0.25% and 0.2%. A CI gate exists to judge
/// the newest runs, so they get most of the false alarms that are allowed.
pub const NEWEST_PENALTIES: [f64; 5] = [9.55, 8.28, 8.81, 9.14, 9.55];
/// This is added to Schwarz's penalty of `2 ln n`, which alone finds a change in one short series
/// of pure noise out of ten.
const EXTRA_PENALTY: f64 = 8.0;
/// Floating-point rounding leaves an error of about this size for each value.
const MIN_VARIANCE: f64 = 1e-13;
/// The one-sided normal quantile for 5%, above which a correlation counts as real.
const SIGNIFICANT_CORRELATION: f64 = 1.645;
/// A series *wanders* if its run-to-run noise is less than this share of its variance. All its
/// residuals are then correlated, so that even a turn from rising to falling could be chance. Its
/// large turns are therefore also scored as someone would see them in a plot: as if they came from
/// `PLOT_RUNS` independent runs, with `PLOT_BLUR` of the series' variance added as noise.
const WANDERS_BELOW: f64 = 0.1;
const PLOT_RUNS: f64 = 75.0;
const PLOT_BLUR: f64 = 0.03;

/// What the segments between changes may look like.
#[derive(Clone, Copy)]
pub enum Model {
    Levels,
    ParallelLines,
    Lines,
}

impl Model {
    pub const ALL: [Self; 3] = [Self::Levels, Self::ParallelLines, Self::Lines];

    /// The squared error that remains when this model is fitted to the segments.
    pub fn error(self, segments: impl Iterator<Item = Moments>) -> f64 {
        match self {
            Self::Levels => segments.map(|segment| segment.yy).sum(),
            Self::ParallelLines => segments.sum::<Moments>().line_error(),
            Self::Lines => segments.map(Moments::line_error).sum(),
        }
    }

    /// How many slopes the model fits to this many segments.
    fn slopes(self, segments: usize) -> usize {
        match self {
            Self::Levels => 0,
            Self::ParallelLines => 1,
            Self::Lines => segments,
        }
    }
}

/// The best model for some change points, and their margin with it.
#[derive(Clone, Copy)]
pub struct Score {
    /// By how much the changes beat having none. They are significant if it is above zero.
    pub margin: f64,
    pub model: Model,
}

pub struct Scorer<'a> {
    pub sums: &'a Sums,
    change_penalty: f64,
    /// It is half of a change's, because no position is searched for.
    slope_penalty: f64,
    /// The variance to add as noise, if the series wanders.
    blur: Option<f64>,
}

impl<'a> Scorer<'a> {
    pub fn new(sums: &'a Sums) -> Self {
        let count = sums.values.len();
        let change_penalty = 2.0 * (count as f64).ln() + EXTRA_PENALTY;
        let variance = sums.moments(0..count).yy / count as f64;
        let wanders = sums.deviation.powi(2) < WANDERS_BELOW * variance;
        Self {
            sums,
            change_penalty,
            slope_penalty: change_penalty / 2.0,
            blur: wanders.then_some(PLOT_BLUR * variance),
        }
    }

    /// Scores the changes between the first and the last of `bounds`, with the best model.
    pub fn score(&self, bounds: &[usize]) -> Score {
        let [mut best, others @ ..] = Model::ALL.map(|model| {
            let margin = self.margin(bounds, model);
            Score { margin, model }
        });
        for other in others {
            if other.margin > best.margin {
                best = other;
            }
        }
        best
    }

    /// By how much those changes, with this model, beat having none.
    pub fn margin(&self, bounds: &[usize], model: Model) -> f64 {
        let whole = self.sums.moments(bounds[0]..bounds[bounds.len() - 1]);
        let cuts = &bounds[1..bounds.len() - 1];
        let change_penalties: f64 = cuts.iter().map(|&cut| self.penalty_at(cut)).sum();
        let slope_penalties = model.slopes(cuts.len() + 1) as f64 * self.slope_penalty;
        // One step and one slope are rival explanations of the same rise. Giving them the same
        // penalty lets the better fit win.
        let line_penalty = match model {
            Model::Levels => self.change_penalty,
            _ => self.slope_penalty,
        };
        let fit = self.fit(bounds, model);
        let over_level = fit.gain_over(whole.yy);
        let over_line = fit.gain_over(whole.line_error()) + line_penalty;
        over_level.min(over_line) - change_penalties - slope_penalties
    }

    /// Whether a line fits the stretch significantly better than a level.
    pub fn has_trend(&self, stretch: Range<usize>) -> bool {
        let fit = self.fit(&[stretch.start, stretch.end], Model::Lines);
        fit.gain_over(self.sums.moments(stretch).yy) > self.change_penalty
    }

    fn penalty_at(&self, cut: usize) -> f64 {
        let runs_after = self.sums.values.len() - cut;
        let newest = NEWEST_PENALTIES.get(runs_after - 1);
        newest.copied().unwrap_or(self.change_penalty)
    }

    fn fit(&self, bounds: &[usize], model: Model) -> Fit {
        let count = (bounds[bounds.len() - 1] - bounds[0]) as f64;
        let segments = bounds.len() - 1;
        let parameters = (segments + model.slopes(segments)) as f64;
        let min_error = count * MIN_VARIANCE;
        let moments = stretches(bounds).map(|stretch| self.sums.moments(stretch));
        let error = model.error(moments).max(min_error);

        // This estimates the residuals' correlation from Durbin and Watson's statistic.
        let roughness = self.roughness(bounds, model);
        let estimate = 1.0 - roughness / error / 2.0 * count / (count - segments as f64).max(1.0);
        let is_correlated = error > min_error && estimate > SIGNIFICANT_CORRELATION / count.sqrt();
        let correlation = if is_correlated { estimate } else { 0.0 };
        Fit {
            error,
            min_error,
            blurred_error: self.blur.map(|blur| error + blur * count),
            degrees_of_freedom: (count - parameters - 0.5).max(0.0),
            changes: (segments - 1).max(1) as f64,
            run_weight: (1.0 - correlation) / (1.0 + correlation),
        }
    }

    /// The sum of the squared differences between neighbouring residuals of the model.
    fn roughness(&self, bounds: &[usize], model: Model) -> f64 {
        let moments = stretches(bounds).map(|stretch| self.sums.moments(stretch));
        let shared_slope = moments.sum::<Moments>().slope();
        let roughness = |stretch: Range<usize>| {
            let slope = match model {
                Model::Levels => 0.0,
                Model::ParallelLines => shared_slope,
                Model::Lines => self.sums.moments(stretch.clone()).slope(),
            };
            self.sums.roughness(stretch, slope)
        };
        stretches(bounds).map(roughness).sum()
    }
}

fn stretches(bounds: &[usize]) -> impl Iterator<Item = Range<usize>> {
    bounds.array_windows().map(|&[from, to]| from..to)
}

/// A model, fitted to some segments.
struct Fit {
    /// The squared error that remains.
    error: f64,
    min_error: f64,
    /// The same with the plot's noise added, if the series wanders.
    blurred_error: Option<f64>,
    degrees_of_freedom: f64,
    changes: f64,
    /// What one run counts for. It is below 1 if the noise is correlated.
    run_weight: f64,
}

impl Fit {
    /// Twice the log likelihood ratio of this fit over one with the squared error `other`. For one
    /// more parameter, that is Student's test as a squared normal deviate.
    fn gain_over(&self, other: f64) -> f64 {
        // Each of several changes is credited with an equal share, as if it were tested alone.
        let share = (other.max(self.min_error) - self.error) / self.changes;
        let gain = |runs: f64, weight: f64, error: f64| {
            self.changes * runs * (weight * share / error).ln_1p()
        };
        // Correlation weakens the evidence for a better fit, but doesn't excuse a worse one.
        if share <= 0.0 {
            return gain(self.degrees_of_freedom, 1.0, self.error);
        }
        let plain = gain(self.degrees_of_freedom, self.run_weight, self.error);
        match self.blurred_error {
            Some(error) => plain.max(gain(self.degrees_of_freedom.min(PLOT_RUNS), 1.0, error)),
            None => plain,
        }
    }
}
