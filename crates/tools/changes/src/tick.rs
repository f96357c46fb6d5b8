//! Finds the *tick* of a coarse metric: its resolution, such as 1000 for a latency in milliseconds
//! that was measured in whole seconds.

/// Values are compared in millionths, which holds the decimal fractions that people record.
const SCALE: f64 = 1e6;
/// Above this, an `f64` no longer holds every whole number.
const LARGEST_EXACT: f64 = 9e15;

/// The step of which every value is a multiple, if there is one.
pub fn tick(values: &[f64]) -> Option<f64> {
    let mut divisor = 0;
    let mut distinct = Vec::new();
    for value in values.iter().filter(|value| !value.is_nan()) {
        let scaled = value.abs() * SCALE;
        if scaled > LARGEST_EXACT || (scaled - scaled.round()).abs() > 1e-3 {
            return None;
        }
        divisor = gcd(divisor, scaled.round() as u64);
        if distinct.len() < 3 && !distinct.contains(value) {
            distinct.push(*value);
        }
    }
    if distinct.len() < 3 {
        // Two values share a large divisor by chance, as 12 and 24 do. Only a round one suggests a
        // clock or a unit.
        let round = (0..16).flat_map(|power| [1, 5].map(|lead| lead * 10_u64.pow(power)));
        divisor = round
            .filter(|step| divisor > 0 && divisor % step == 0)
            .max()?;
    }
    Some(divisor as f64 / SCALE)
}

fn gcd(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { gcd(b, a % b) }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_tick_is_the_common_step() {
        for (values, tick) in [
            (&[2000.0, 2000.0, f64::NAN, 3000.0][..], Some(1000.0)),
            (&[0.25, 0.75, 1.0], Some(0.25)),
            (&[12.0, 24.0], Some(1.0)),
            (&[2013.0, 1987.0, 3001.0], Some(1.0)),
            (&[1.0 / 3.0, 1.0], None),
            (&[0.0, 0.0], None),
        ] {
            assert_eq!(super::tick(values), tick, "{values:?}");
        }
    }
}
