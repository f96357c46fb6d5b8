//! The differences from upstream that we intend, each with its reason.
//!
//! A twin may overlook a difference only by naming its row here, and a test holds the tables of
//! `docs/differences.md` to these rows. Some rows are about what no twin looks at, such as timing.

/// One row of the table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Intended {
    /// The first cell of its row in the manual, which says what each side does.
    pub case: &'static str,
    pub reason: &'static str,
}

/// Declares a constant for each row, and `ALL`.
#[macro_export]
macro_rules! intended {
    ($($name:ident: $case:literal because $reason:literal;)*) => {
        $(pub const $name: $crate::intended::Intended =
            $crate::intended::Intended { case: $case, reason: $reason };)*
        pub const ALL: &[$crate::intended::Intended] = &[$($name),*];
    };
}
