//! Resource quantities, such as `250m`, `1.5Gi` and `1e3`.

use std::{fmt, str::FromStr};

use k8s_openapi::apimachinery::pkg::api::resource::Quantity as ApiQuantity;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

const MAX_LENGTH: usize = 64;
const MAX_MILLI: i128 = i64::MAX as i128 * 1000;
const BINARY_SUFFIXES: [&str; 6] = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
const DECIMAL_SUFFIXES: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];

/// An amount in thousandths. Like Kubernetes, it rounds finer ones up and stops at 2^63 - 1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Quantity(i128);

/// Text that isn't a quantity.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a quantity such as 2, 250m or 64Mi")]
pub struct QuantityError(String);

impl QuantityError {
    fn new(text: &str) -> Self {
        Self(text.chars().take(MAX_LENGTH).collect())
    }
}

impl Quantity {
    pub const fn from_value(value: i64) -> Self {
        Self(value as i128 * 1000)
    }

    pub const fn from_milli(milli: i64) -> Self {
        Self(milli as i128)
    }

    /// Reads a quantity that the API server has already validated, however long it is. Invalid text
    /// counts as zero.
    pub fn of(text: &ApiQuantity) -> Self {
        parse(&text.0).unwrap_or_default()
    }

    /// Like [`str::parse`], but without its limit on the text's length.
    pub fn parse_any_length(text: &str) -> Result<Self, QuantityError> {
        parse(text).ok_or_else(|| QuantityError::new(text))
    }

    /// The amount in thousandths, such as millicores.
    pub fn milli(self) -> i64 {
        self.0.clamp(i64::MIN.into(), i64::MAX.into()) as i64
    }

    /// Adds, and stops at the largest quantity.
    #[must_use]
    pub fn saturating_add(self, more: Self) -> Self {
        Self(self.0.saturating_add(more.0).clamp(-MAX_MILLI, MAX_MILLI))
    }

    /// The amount in whole units, rounded up.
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
            .ok_or_else(|| QuantityError::new(text))
    }
}

fn parse(text: &str) -> Option<Quantity> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let number_end = unsigned
        .find(|c: char| !c.is_ascii_digit() && c != '.')
        .unwrap_or(unsigned.len());
    let (number, suffix) = unsigned.split_at(number_end);
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    if (whole.is_empty() && fraction.is_empty()) || fraction.contains('.') {
        return None;
    }
    let milli = Scale::of(suffix)?.to_milli(whole, fraction);
    Some(Quantity(if text.starts_with('-') { -milli } else { milli }))
}

/// What a suffix multiplies a number by.
#[derive(Default)]
struct Scale {
    power_of_two: usize,
    power_of_ten: i64,
}

impl Scale {
    fn of(suffix: &str) -> Option<Self> {
        let mut scale = Self::default();
        if let Some(index) = BINARY_SUFFIXES.iter().position(|it| *it == suffix) {
            scale.power_of_two = 10 * (index + 1);
        } else if let Some(index) = DECIMAL_SUFFIXES.iter().position(|it| *it == suffix) {
            scale.power_of_ten = 3 * index as i64 - 9;
        } else {
            let exponent: i32 = suffix.strip_prefix(['e', 'E'])?.parse().ok()?;
            scale.power_of_ten = exponent.into();
        }
        Some(scale)
    }

    /// Scales the number `whole.fraction` to thousandths, rounded up and capped.
    fn to_milli(&self, whole: &str, fraction: &str) -> i128 {
        let mut exponent = self.power_of_ten + 3 - fraction.len() as i64;
        // Digits beyond this are dropped. Either they lie far below a thousandth and only round the
        // result up, or the amount is above the cap anyway.
        let max_mantissa = (u128::MAX >> self.power_of_two) / 10 - 10;
        let mut mantissa = 0u128;
        let mut is_inexact = false;
        for byte in whole.bytes().chain(fraction.bytes()) {
            let digit = u128::from(byte - b'0');
            if mantissa < max_mantissa {
                mantissa = mantissa * 10 + digit;
            } else {
                exponent += 1;
                is_inexact |= digit > 0;
            }
        }
        let mantissa = (mantissa + u128::from(is_inexact)) << self.power_of_two;
        let factor = 10u128.saturating_pow(exponent.unsigned_abs().min(40) as u32);
        let milli = if exponent >= 0 {
            mantissa.saturating_mul(factor)
        } else {
            mantissa.div_ceil(factor)
        };
        milli.min(MAX_MILLI as u128) as i128
    }
}

impl fmt::Display for Quantity {
    /// Uses the suffix that leaves the fewest digits, as the API server does.
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0 % 1000 != 0 {
            return write!(out, "{}m", self.0);
        }
        let (binary, binary_suffix) = reduce(self.0 / 1000, 1024, &BINARY_SUFFIXES);
        let (decimal, decimal_suffix) = reduce(self.0 / 1000, 1000, &DECIMAL_SUFFIXES[4..]);
        if binary.abs() <= decimal.abs() {
            write!(out, "{binary}{binary_suffix}")
        } else {
            write!(out, "{decimal}{decimal_suffix}")
        }
    }
}

/// Divides `value` by `base` for as long as that is exact, and returns it with its suffix.
fn reduce(mut value: i128, base: i128, suffixes: &[&'static str]) -> (i128, &'static str) {
    let mut suffix = "";
    for next in suffixes {
        if value == 0 || value % base != 0 {
            break;
        }
        value /= base;
        suffix = next;
    }
    (value, suffix)
}

impl From<Quantity> for ApiQuantity {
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
        assert_eq!(
            Quantity::of(&ApiQuantity("1".repeat(100))).value(),
            i64::MAX
        );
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
            let round = milli >> shift << shift >> 1;
            for quantity in [Quantity::from_milli(milli), Quantity::from_value(round)] {
                prop_assert_eq!(quantity.to_string().parse(), Ok(quantity));
            }
        }

        #[test]
        fn any_number_gives_an_amount_in_range(
            text in "-?[0-9]{1,30}(\\.[0-9]{0,20})?([KMGTPE]i|[numkMGTPE]|e-?[0-9]{1,4})?",
        ) {
            prop_assert!(text.parse::<Quantity>().unwrap().0.abs() <= MAX_MILLI);
        }
    }
}
