//! Fields that hold a number or a text, such as `maxSurge` and `targetPort`.

#![deny(clippy::arithmetic_side_effects)]

use std::num::IntErrorKind;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum IntOrString {
    Int(i64),
    String(String),
}

impl Default for IntOrString {
    fn default() -> Self {
        Self::Int(0)
    }
}

impl IntOrString {
    /// The number, or the percentage of `total` rounded up.
    pub fn scaled_rounding_up(&self, total: i64) -> i64 {
        self.scaled(total, 99)
    }

    /// The number, or the percentage of `total` rounded down.
    pub fn scaled_rounding_down(&self, total: i64) -> i64 {
        self.scaled(total, 0)
    }

    /// Like every count in the API, the share of a total fits 32 bits.
    fn scaled(&self, total: i64, extra_hundredths: i64) -> i64 {
        let text = match self {
            Self::Int(number) => return *number,
            Self::String(text) => text,
        };
        // The API server takes any number of digits.
        let percent = match text.strip_suffix('%').map(str::parse::<i64>) {
            Some(Ok(percent)) => percent,
            Some(Err(error)) if *error.kind() == IntErrorKind::PosOverflow => i64::MAX,
            _ => return text.parse().unwrap_or_default(),
        };
        let hundredths = percent.saturating_mul(total);
        let share = hundredths.saturating_add(extra_hundredths) / 100;
        share.clamp(i32::MIN.into(), i32::MAX.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentages_round_as_asked_and_fit_32_bits() {
        let text = |text: &str| IntOrString::String(text.into());
        let most = i64::from(i32::MAX);
        assert_eq!(text("25%").scaled_rounding_up(10), 3);
        assert_eq!(text("25%").scaled_rounding_down(10), 2);
        assert_eq!(IntOrString::Int(4).scaled_rounding_up(10), 4);
        assert_eq!(text("3000000000%").scaled_rounding_up(2), 60_000_000);
        assert_eq!(text("99999999999999999999%").scaled_rounding_up(2), most);
        assert_eq!(text("9223372036854775807%").scaled_rounding_up(most), most);
    }
}
