//! The options that settle what a file leaves ambiguous.

/// The values of `--decimal` and `--dates`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Hints {
    pub decimal: Option<Decimal>,
    pub dates: Option<DateOrder>,
}

/// The mark between a number's whole part and its fraction.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Decimal {
    Point,
    Comma,
}

impl Decimal {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Point => "point",
            Self::Comma => "comma",
        }
    }
}

/// What comes first in a date such as `01/02/03`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DateOrder {
    DayFirst,
    MonthFirst,
    YearFirst,
}
