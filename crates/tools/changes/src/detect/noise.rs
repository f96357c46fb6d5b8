//! Estimates a series' noise from the differences between neighbours, which a few steps or a trend
//! hardly affect.

/// Three quarters of a normal variable's values lie within this many deviations of its mean.
const UPPER_QUARTILE: f64 = 1.150_349;

/// The noise's standard deviation. It uses the upper quartile, because the median would be zero for
/// a metric that only sometimes flips between two values.
pub fn deviation(values: &[f64]) -> f64 {
    let mut sizes: Vec<f64> = values
        .windows(2)
        .map(|pair| (pair[1] - pair[0]).abs())
        .collect();
    quantile(&mut sizes, 0.75) / (UPPER_QUARTILE * std::f64::consts::SQRT_2)
}

/// The value that `share` of the values are below, or zero if there are none. It reorders them.
pub fn quantile(values: &mut [f64], share: f64) -> f64 {
    let Some(last) = values.len().checked_sub(1) else {
        return 0.0;
    };
    let rank = (last as f64 * share).round() as usize;
    let (_, value, _) = values.select_nth_unstable_by(rank, f64::total_cmp);
    *value
}
