//! What the noise is like, judged from differences between neighbours, which a few steps and a
//! trend leave alone.

/// Three quarters of a normal variable's sizes are below this many deviations.
const UPPER_QUARTILE: f64 = 1.150_349;

/// The noise's standard deviation. The upper quartile, unlike the median, sees a metric that flips
/// between two values.
pub fn deviation(values: &[f64]) -> f64 {
    let mut sizes: Vec<f64> = values
        .windows(2)
        .map(|pair| (pair[1] - pair[0]).abs())
        .collect();
    quantile(&mut sizes, 0.75) / (UPPER_QUARTILE * std::f64::consts::SQRT_2)
}

/// Zero for no values. It reorders them.
pub fn quantile(values: &mut [f64], share: f64) -> f64 {
    match values.len() {
        0 => 0.0,
        count => {
            *values
                .select_nth_unstable_by(
                    ((count - 1) as f64 * share).round() as usize,
                    f64::total_cmp,
                )
                .1
        }
    }
}
