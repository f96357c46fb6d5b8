//! Amounts such as `250m`, `1.5Gi` and `1e3`.

use std::{fmt, str::FromStr};

use k8s_openapi::apimachinery::pkg::api::resource::Quantity as Text;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

const MAX_LENGTH: usize = 64;
const LIMIT: i128 = i64::MAX as i128 * 1000;
const BINARY: [&str; 6] = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
const DECIMAL: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];

/// An amount in thousandths. Like Kubernetes, it rounds finer ones up and stops at 2^63 - 1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Quantity(i128);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a quantity such as 2, 250m or 64Mi")]
pub struct QuantityError(String);

impl Quantity {
    pub const fn from_value(value: i64) -> Self {
        Self(value as i128 * 1000)
    }

    pub const fn from_milli(milli: i64) -> Self {
        Self(milli as i128)
    }

    /// Reads what the API server has already checked, however long it is. Anything else counts as
    /// zero.
    pub fn of(text: &Text) -> Self {
        parse(&text.0).unwrap_or_default()
    }

    pub fn milli(self) -> i64 {
        self.0.clamp(i64::MIN.into(), i64::MAX.into()) as i64
    }

    /// Stops at the limit.
    #[must_use]
    pub fn saturating_add(self, more: Self) -> Self {
        Self(self.0.saturating_add(more.0).clamp(-LIMIT, LIMIT))
    }

    /// In whole units, rounded up.
    pub fn value(self) -> i64 {
        (self.0.signum() * self.0.unsigned_abs().div_ceil(1000) as i128) as i64
    }
}

impl FromStr for Quantity {
    type Err = QuantityError;

    fn from_str(text: &str) -> Result<Self, QuantityError> {
        Some(text)
            .filter(|text| text.len() <= MAX_LENGTH)
            .and_then(parse)
            .ok_or_else(|| QuantityError(text.chars().take(MAX_LENGTH).collect()))
    }
}

fn parse(text: &str) -> Option<Quantity> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let end = unsigned
        .find(|c: char| !c.is_ascii_digit() && c != '.')
        .unwrap_or(unsigned.len());
    let (number, suffix) = unsigned.split_at(end);
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    if (whole.is_empty() && fraction.is_empty()) || fraction.contains('.') {
        return None;
    }
    let (shift, exponent) = if let Some(index) = BINARY.iter().position(|unit| *unit == suffix) {
        (10 * (index + 1), 0)
    } else if let Some(index) = DECIMAL.iter().position(|unit| *unit == suffix) {
        (0, 3 * index as i64 - 9)
    } else {
        (
            0,
            suffix.strip_prefix(['e', 'E'])?.parse::<i32>().ok()?.into(),
        )
    };
    let mut exponent = exponent + 3 - fraction.len() as i64;
    // Digits that don't fit beside the binary shift lie far below a thousandth, or the amount is
    // past the limit.
    let (room, mut digits, mut inexact) = ((u128::MAX >> shift) / 10 - 10, 0u128, false);
    for digit in whole
        .bytes()
        .chain(fraction.bytes())
        .map(|byte| u128::from(byte - b'0'))
    {
        if digits < room {
            digits = digits * 10 + digit;
        } else {
            exponent += 1;
            inexact |= digit > 0;
        }
    }
    let digits = (digits + u128::from(inexact)) << shift;
    let scale = 10u128.saturating_pow(exponent.unsigned_abs().min(40) as u32);
    let milli = if exponent >= 0 {
        digits.saturating_mul(scale)
    } else {
        digits.div_ceil(scale)
    };
    let milli = milli.min(LIMIT as u128) as i128;
    Some(Quantity(if text.starts_with('-') { -milli } else { milli }))
}

impl fmt::Display for Quantity {
    /// Uses the suffix that leaves the fewest digits, as the API server does.
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0 % 1000 != 0 {
            return write!(out, "{}m", self.0);
        }
        let reduce = |base: i128, units: &[&'static str]| {
            let (mut value, mut suffix) = (self.0 / 1000, "");
            for unit in units {
                if value == 0 || value % base != 0 {
                    break;
                }
                (value, suffix) = (value / base, unit);
            }
            (value, suffix)
        };
        let (binary, decimal) = (reduce(1024, &BINARY), reduce(1000, &DECIMAL[4..]));
        let (value, suffix) = if binary.0.abs() <= decimal.0.abs() {
            binary
        } else {
            decimal
        };
        write!(out, "{value}{suffix}")
    }
}

impl From<Quantity> for Text {
    fn from(quantity: Quantity) -> Self {
        Self(quantity.to_string())
    }
}

impl Serialize for Quantity {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Quantity {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(untagged, expecting = "expected a quantity such as 2, 250m or 64Mi")]
        enum Written {
            Whole(i64),
            Fraction(f64),
            Text(String),
        }
        match Written::deserialize(deserializer)? {
            Written::Whole(value) => Ok(Self::from_value(value)),
            Written::Fraction(value) => format!("{value:e}").parse(),
            Written::Text(text) => text.trim().parse(),
        }
        .map_err(serde::de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn reads_every_spelling() {
        for (text, milli) in [
            ("0", 0),
            ("250m", 250),
            ("+1.5", 1500),
            ("-.5", -500),
            ("2.", 2000),
            ("10k", 10_000_000),
            ("1e3", 1_000_000),
            ("12E-2", 120),
            ("1.5Ki", 1_536_000),
            ("100u", 1),
            ("1n", 1),
            ("1e-2000", 1),
            ("0.10000000000000000000000000000000000000000000000001", 101),
        ] {
            assert_eq!(
                text.parse::<Quantity>().map(Quantity::milli),
                Ok(milli),
                "{text}"
            );
        }
    }

    #[test]
    fn stops_at_the_limit() {
        assert_eq!(Quantity::of(&Text("1".repeat(100))).value(), i64::MAX);
        for text in [
            "8Ei",
            "1e2000",
            "99999999999999999999999999999999999999999999Ei",
        ] {
            assert_eq!(
                text.parse::<Quantity>().map(Quantity::value),
                Ok(i64::MAX),
                "{text}"
            );
        }
    }

    #[test]
    fn refuses_the_rest() {
        for text in [
            "",
            ".",
            "Mi",
            "1K",
            "1 Gi",
            "1GB",
            "1.2.3",
            "--1",
            "1e",
            "1e1.5",
            &"1".repeat(65),
        ] {
            assert!(text.parse::<Quantity>().is_err(), "{text}");
        }
    }

    #[test]
    fn prints_as_the_api_server_does() {
        for text in ["0", "1500m", "110", "10k", "128Mi", "1G", "24664332Ki"] {
            assert_eq!(text.parse::<Quantity>().unwrap().to_string(), text);
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn reads_back_what_it_prints(milli: i64, shift in 0..60) {
            for quantity in [Quantity::from_milli(milli), Quantity::from_value(milli >> shift << shift >> 1)] {
                prop_assert_eq!(quantity.to_string().parse(), Ok(quantity));
            }
        }

        #[test]
        fn any_number_gives_an_amount_in_range(text in "-?[0-9]{1,30}(\\.[0-9]{0,20})?([KMGTPE]i|[numkMGTPE]|e-?[0-9]{1,4})?") {
            prop_assert!(text.parse::<Quantity>().unwrap().0.abs() <= LIMIT);
        }
    }
}
