//! The flags and configuration files of the node agent, which are kubelet's.

mod fields;
mod flags;
mod kind;
mod layers;
mod resolve;
mod review;
mod settings;
mod syntax;

pub use document::{Document, MAX_DOCUMENT_BYTES, MAX_DOCUMENT_DEPTH, MAX_DOCUMENT_NODES, Source, read_document};
pub use flags::Flags;
pub use plimsoll_config::{Error, Place};
use plimsoll_config::{document, duration};
pub use settings::*;

/// Settings, and what the operator should be told about them.
#[derive(Debug)]
pub struct Loaded {
    pub settings: Settings,
    /// Each is to be logged once.
    pub warnings: Vec<String>,
}

/// Reads the files that the flags name, and lays the flags over them. It blocks.
pub fn load(flags: &Flags) -> Result<Loaded, Error> {
    let layers = layers::Layers::stack(flags)?;
    let settings = resolve::settings(&layers, &rustix::system::uname().nodename().to_string_lossy())?;
    review::refuse(&layers, &settings)?;
    let about_values = review::warnings(&layers, &settings)?;
    Ok(Loaded { settings, warnings: [layers.warnings, about_values].concat() })
}

#[cfg(test)]
mod tests;
