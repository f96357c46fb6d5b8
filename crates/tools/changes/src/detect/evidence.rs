//! Whether some changes earn their place: a penalised likelihood ratio against one level and
//! against one line.

use std::ops::Range;

use super::sums::{Moments, Sums};

/// What a change costs if it is followed by only 1, 2, ... runs: the squared normal quantiles of
/// two-sided chances of 0.2%, 0.4%, 0.3%, 0.25% and 0.2%. A gate exists for the newest runs, so
/// they get most of the false alarms allowed.
pub const NEWEST: [f64; 5] = [9.55, 8.28, 8.81, 9.14, 9.55];
/// Added to Schwarz's `2 ln n`, which alone lets a short series of noise change once in ten times.
const CAUTION: f64 = 8.0;
/// Rounding leaves errors of about this size for each value.
const LEAST_VARIANCE: f64 = 1e-13;
/// A series wanders if its run-to-run noise is less than this share of its variance. All its
/// residuals are correlated, so that even a turn from rising to falling could be luck. Its large
/// turns are judged on the scale of its plot: as if they were drawn from `PLOT_RUNS` independent
/// runs, with `PLOT_BLUR` of the series' variance added as noise.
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

    /// The squared error that it leaves.
    pub fn error(self, segments: impl Iterator<Item = Moments>) -> f64 {
        match self {
            Self::Levels => segments.map(|segment| segment.yy).sum(),
            Self::ParallelLines => segments
                .fold(Moments::default(), |sum, segment| sum + segment)
                .off_line(),
            Self::Lines => segments.map(Moments::off_line).sum(),
        }
    }

    fn slopes(self, segments: usize) -> usize {
        [0, 1, segments][self as usize]
    }
}

pub struct Judge<'a> {
    pub sums: &'a Sums,
    /// The cost of a change.
    penalty: f64,
    /// The cost of a slope: half, as its place isn't searched for.
    slope: f64,
    /// The variance to add on the scale of the plot, if the series wanders.
    blur: Option<f64>,
}

impl<'a> Judge<'a> {
    pub fn new(sums: &'a Sums) -> Self {
        let penalty = 2.0 * (sums.values.len() as f64).ln() + CAUTION;
        let variance = sums.moments(0..sums.values.len()).yy / sums.values.len() as f64;
        let wanders = sums.deviation.powi(2) < WANDERS_BELOW * variance;
        Self {
            sums,
            penalty,
            slope: penalty / 2.0,
            blur: wanders.then_some(PLOT_BLUR * variance),
        }
    }

    /// By how much the changes inside `bounds` beat having none, and with which model. Above zero
    /// they stand.
    pub fn margin(&self, bounds: &[usize]) -> (f64, Model) {
        let margins = Model::ALL.map(|model| (self.margin_with(bounds, model), model));
        margins
            .into_iter()
            .reduce(|best, next| if next.0 > best.0 { next } else { best })
            .unwrap_or(margins[0])
    }

    pub fn margin_with(&self, bounds: &[usize], model: Model) -> f64 {
        let (whole, cuts) = (
            self.sums.moments(bounds[0]..bounds[bounds.len() - 1]),
            &bounds[1..bounds.len() - 1],
        );
        let cost = |cut: &usize| {
            NEWEST
                .get(self.sums.values.len() - cut - 1)
                .copied()
                .unwrap_or(self.penalty)
        };
        let (changes, slopes) = (
            cuts.iter().map(cost).sum::<f64>(),
            model.slopes(cuts.len() + 1) as f64 * self.slope,
        );
        // One step and one slope are rival accounts of the same rise, so there the better fit wins.
        let line = if matches!(model, Model::Levels) {
            self.penalty
        } else {
            self.slope
        };
        let gain = self.gain(bounds, model);
        gain(whole.yy).min(gain(whole.off_line()) + line) - changes - slopes
    }

    /// Whether a stretch is a line rather than a level.
    pub fn slopes(&self, stretch: Range<usize>) -> bool {
        self.gain(&[stretch.start, stretch.end], Model::Lines)(self.sums.moments(stretch).yy)
            > self.penalty
    }

    /// Twice the log likelihood ratio of this fit over one with a given squared error. For one more
    /// parameter that is Student's test, as a squared normal deviate.
    fn gain(&self, bounds: &[usize], model: Model) -> impl Fn(f64) -> f64 + use<> {
        let stretches = || bounds.windows(2).map(|pair| pair[0]..pair[1]);
        let moments = || stretches().map(|stretch| self.sums.moments(stretch));
        let (count, segments) = (
            (bounds[bounds.len() - 1] - bounds[0]) as f64,
            bounds.len() - 1,
        );
        let (floor, parameters) = (
            count * LEAST_VARIANCE,
            (segments + model.slopes(segments)) as f64,
        );
        let error = model.error(moments()).max(floor);

        let shared = moments()
            .fold(Moments::default(), |sum, segment| sum + segment)
            .slope();
        let slope = |own: Moments| [0.0, shared, own.slope()][model as usize];
        let roughness: f64 = stretches()
            .zip(moments())
            .map(|(at, own)| self.sums.roughness(at, slope(own)))
            .sum();
        // Durbin and Watson's statistic. Runs whose noise is correlated count as fewer runs.
        let local = 1.0 - roughness / error / 2.0 * count / (count - segments as f64).max(1.0);
        let correlation = if error > floor && local > 1.645 / count.sqrt() {
            local
        } else {
            0.0
        };
        let worth = (1.0 - correlation) / (1.0 + correlation);

        let freedom = (count - parameters - 0.5).max(0.0);
        let changes = (segments - 1).max(1) as f64;
        let blurred = self.blur.map(|blur| error + blur * count);
        move |other: f64| {
            // Each of several changes is credited with an equal share, as if it were tested alone.
            let share = (other.max(floor) - error) / changes;
            let ratio = |runs: f64, worth: f64, error: f64| {
                changes * runs * (worth * share / error).ln_1p()
            };
            match blurred {
                // A worse fit is worse, however correlated.
                _ if share <= 0.0 => ratio(freedom, 1.0, error),
                Some(blurred) => {
                    ratio(freedom, worth, error).max(ratio(freedom.min(PLOT_RUNS), 1.0, blurred))
                }
                None => ratio(freedom, worth, error),
            }
        }
    }
}
