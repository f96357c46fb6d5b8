//! What a table's columns may be besides what their names say: the runs' times, or metrics that
//! weren't read.

use std::{cmp::Reverse, collections::BTreeMap};

use super::{Draft, Row};
use crate::read::{
    Error, Hints, Role,
    numbers::{is_like_amount, is_missing},
    order::{Candidate, Order, is_like_time},
    quote,
};

/// About how many runs are looked at to tell what a text field holds.
const SAMPLE: usize = 40;
/// Of text fields that look like times, how many are read in full.
const MOST_CANDIDATES: usize = 8;

impl Draft {
    /// The text fields that pass `test` in at least half of a sample of the runs, each with those
    /// of its cells.
    fn fields_that(&self, test: impl Fn(&str, &str) -> bool) -> BTreeMap<&str, Vec<&str>> {
        let (sample, mut found) = (
            self.rows.iter().step_by(self.rows.len().div_ceil(SAMPLE)),
            BTreeMap::new(),
        );
        for (name, cell) in sample.clone().flat_map(|row| &row.run.fields) {
            if matches!(Role::of(name), Role::Other | Role::Date) && test(name, cell) {
                found.entry(&**name).or_insert_with(Vec::new).push(&**cell);
            }
        }
        found.retain(|_, cells| cells.len() * 2 >= sample.len());
        found
    }

    /// A warning for each field that varies and may have been meant as a metric.
    pub(super) fn unjudged(&self) -> Vec<String> {
        let mut fields = self.fields_that(|name, cell| {
            let is_clock = Role::of(name) == Role::Date && cell.contains(':');
            is_like_amount(cell) && !is_clock && !is_like_time(name, cell)
        });
        fields.retain(|_, cells| cells.iter().any(|cell| *cell != cells[0]));
        let warning = |(name, cells): (&str, Vec<&str>)| {
            format!(
                "{} isn't judged: write values such as {} as plain numbers",
                quote(name),
                quote(cells[0])
            )
        };
        fields.into_iter().map(warning).collect()
    }

    /// If no run has a time, orders them by a column that looks like times. Returns a warning if
    /// there is one.
    pub(super) fn guess_order(&mut self, hints: Hints) -> Result<Option<String>, Error> {
        if self.rows.iter().any(|row| row.run.timestamp.is_some()) {
            return Ok(None);
        }
        let dated = self.fields_that(is_like_time);
        let clock = self
            .fields
            .iter()
            .find(|name| name.eq_ignore_ascii_case("time") && !dated.contains_key(&***name));
        let runs = || self.rows.iter().filter(|row| row.has_values());
        let texts = dated.keys().take(MOST_CANDIDATES).map(|name| {
            let spell = |row: &Row| {
                let date = row.run.field(name).unwrap_or_default();
                let clock = clock.and_then(|clock| row.run.field(clock));
                let clock = clock.filter(|clock| {
                    clock.contains(':') && !date.contains(':') && !is_missing(date)
                });
                clock.map_or_else(|| date.to_owned(), |clock| format!("{date} {clock}"))
            };
            Candidate::of_texts(name, runs().map(spell))
        });
        let numbers = self.names.iter().enumerate();
        let numbers = numbers.filter_map(|(at, name)| {
            Candidate::of_numbers(name, runs().map(move |row| row.value(at)))
        });
        let Some(best) = texts.chain(numbers).min_by_key(|it| Reverse(it.merit())) else {
            return Ok(None);
        };
        let place = |at: usize| &runs().nth(at).unwrap_or(&self.rows[0]).place;
        let (order, warning) = best
            .order(hints.dates)
            .map_err(|(at, problem)| place(at).error(problem))?;
        match order {
            Order::Kept => return Ok(Some(warning)),
            Order::Reversed => self.rows.reverse(),
            Order::By(times) => {
                for (row, time) in self
                    .rows
                    .iter_mut()
                    .filter(|row| row.has_values())
                    .zip(times)
                {
                    row.run.timestamp = time;
                    row.run.fields.retain(|(name, _)| *name != best.name);
                }
            }
        }
        if let Some(&column) = self.by_name.get(&best.name) {
            self.rows
                .iter_mut()
                .filter_map(|row| row.values.get_mut(column))
                .for_each(|value| *value = f64::NAN);
        }
        Ok(Some(warning))
    }
}
