//! Makes errors and warnings that name a field of the configuration file, with its line.

use std::fmt::Display;

use plimsoll_config::document::ParsedFile;
use plimsoll_config::{Error, Location};

pub(super) struct Checker {
    /// It is `None` without `--config`.
    pub file: Option<ParsedFile>,
    pub warnings: Vec<String>,
}

impl Checker {
    /// `field` is a path such as `profiles[0].schedulerName`.
    pub fn location(&self, field: &str) -> Location {
        match &self.file {
            Some(file) => file.location(field),
            None => Location::Flag("config"),
        }
    }

    /// Returns an error about `field` unless `is_valid`.
    pub fn require(&self, is_valid: bool, field: &str, message: impl Display) -> Result<(), Error> {
        if is_valid {
            Ok(())
        } else {
            Err(self.location(field).error(message))
        }
    }

    /// Warns that a field is set, but has no effect in Plimsoll.
    pub fn warn_ignored(&mut self, field: &str) {
        let warning = format!("{}: has no effect here", self.location(field));
        self.warnings.push(warning);
    }

    /// Chooses between a field and the flag for the same setting. As in kube-scheduler, the file
    /// wins.
    pub fn file_or_flag<T>(
        &mut self,
        in_file: Option<T>,
        flag: &str,
        in_flag: Option<T>,
    ) -> Option<T> {
        if in_file.is_some() && in_flag.is_some() {
            let warning = format!("--{flag}: has no effect, since --config sets it too");
            self.warnings.push(warning);
        }
        in_file.or(in_flag)
    }
}
