//! What the two twins share. A twin plays the same random cases on one of our programs and on
//! upstream's, and fails on any difference that isn't [`intended`].
//!
//! | Module | Job |
//! |---|---|
//! | [`seeds`] | Chooses the cases of a run |
//! | [`Dice`] | Turns a seed into choices |
//! | [`compare`] | Finds where two JSON values differ |
//! | [`shrink`] | Makes a failing case small |
//! | [`intended`] | Lists the differences that we want, each with its reason |

pub mod compare;
mod dice;
pub mod intended;
pub mod seeds;
pub mod shrink;

pub use dice::Dice;
