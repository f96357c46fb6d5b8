//! `node.json`, which holds a lasting node's settings and the format of its data folder.

use std::fs;
use std::io::ErrorKind;

use anyhow::{Context, Result, bail};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{FolderLayout, HostSettings};

pub const NAME: &str = "node.json";
const FIRST_FORMAT: u64 = 1;
/// The format of a folder whose `pki/` has a key ring. A version that knows only the first format
/// would start without the ring and could read no Secret, so it must refuse the folder.
const FORMAT_WITH_RING: u64 = 2;

/// A stored document, with the version of its format. Snapshots use it too.
#[derive(Serialize, Deserialize)]
pub struct Versioned<T> {
    format: u64,
    #[serde(flatten)]
    contents: T,
}

impl<T: DeserializeOwned> Versioned<T> {
    /// Picks the oldest format that fits, so that an upgrade can be undone until keys have changed.
    pub fn new(contents: T, has_ring: bool) -> Self {
        Self {
            format: if has_ring {
                FORMAT_WITH_RING
            } else {
                FIRST_FORMAT
            },
            contents,
        }
    }

    pub fn parse(text: &[u8]) -> Result<T> {
        let whole: Value = serde_json::from_slice(text).context("it is damaged")?;
        match whole["format"].as_u64() {
            Some(FIRST_FORMAT..=FORMAT_WITH_RING) => {
                serde_json::from_value(whole).context("it is damaged")
            }
            Some(other) => bail!(
                "it has format {other}, and this version of Plimsoll reads up to \
                 {FORMAT_WITH_RING}: use a newer one"
            ),
            None => bail!("it is damaged: it has no format"),
        }
    }
}

/// Returns `None` if the folder holds no node.
pub fn load(layout: &FolderLayout) -> Result<Option<HostSettings>> {
    let path = layout.file(NAME);
    let settings = match fs::read(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        Err(error) => Err(error.into()),
        Ok(text) => Versioned::parse(&text),
    };
    settings
        .map(Some)
        .with_context(|| format!("cannot use {path}"))
}

/// Only the process that has locked the data folder may call this.
pub fn save(layout: &FolderLayout, settings: &HostSettings, has_ring: bool) -> Result<()> {
    layout.write_json(NAME, &Versioned::new(settings.clone(), has_ring))
}

/// Raises the format. Call it before writing a key ring.
pub fn mark_as_having_a_ring(layout: &FolderLayout) -> Result<()> {
    let settings = load(layout)?.context("the data folder holds no node")?;
    save(layout, &settings, true)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn format_1_stays_readable() {
        let text = r#"{"format": 1, "name": "a", "role": "control-plane", "ipv6": null,
            "certLifetimeSeconds": 60,
            "ipv4": {"node": "192.0.2.1", "pods": "10.244.0.0/16", "services": "10.96.0.0/16"},
            "tlsNames": ["api.test"], "uid": "", "left": false}"#;
        let settings: HostSettings = Versioned::parse(text.as_bytes()).unwrap();
        assert_eq!(
            serde_json::json!(Versioned::new(settings, false)),
            serde_json::from_str::<Value>(text).unwrap()
        );
    }
}
