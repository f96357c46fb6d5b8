//! Merges the defaults, the configuration file, its drop-ins and the flags, in that order. It
//! remembers where each value came from, so that an error can name the file and line or the flag.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use plimsoll_config::document::tree::{Content, Node};
use plimsoll_config::document::{MAX_DOCUMENT_DEPTH, ParsedFile, join};
use plimsoll_config::{Error, Location};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::fields::{self, Field};
use crate::value_type::{ValueType, describe, wrong_type};
use crate::{KubeletFlags, ProfileOverlay};

/// The fields that every configuration file must have.
const TYPE_META: [(&str, &str); 2] = [
    ("apiVersion", "kubelet.config.k8s.io/v1beta1"),
    ("kind", "KubeletConfiguration"),
];

/// The merged values, still as JSON.
#[derive(Default)]
pub(crate) struct Layers {
    /// The values that were set, by [`Field::key`].
    set: BTreeMap<&'static str, (Value, Location)>,
    pub warnings: Vec<String>,
}

/// Whether a map replaces the one from the layers below, or is merged into it.
#[derive(Clone, Copy, PartialEq)]
enum MapMerging {
    Replace,
    Merge,
}

impl Layers {
    /// Reads the files that the flags name, and merges all layers.
    pub fn stack(flags: &KubeletFlags) -> Result<Self, Error> {
        let mut flags_alone = Self::default();
        flags_alone.add_flags(flags)?;

        let mut layers = Self::default();
        let file = flags_alone.path("config")?;
        match &file {
            Some(file) => layers.add_main_file(file)?,
            // Without a file, kubelet has no eviction thresholds either.
            None => layers.set_default("evictionHard", json!({})),
        }
        if let Some(folder) = flags_alone.path("config-dir")? {
            layers.add_drop_ins(&folder, 0)?;
        }
        layers.add_flags(flags)?;
        if file.is_none() {
            layers.default_webhooks_without_file()?;
        }
        Ok(layers)
    }

    /// The value of a field, or of a flag that has no field. Null if it is not set and has no
    /// default.
    pub fn value(&self, key: &str) -> Value {
        self.set.get(key).map_or_else(
            || fields::find(key).map(default).unwrap_or_default(),
            |(value, _)| value.clone(),
        )
    }

    pub fn get<T: DeserializeOwned>(&self, key: &'static str) -> Result<T, Error> {
        serde_json::from_value(self.value(key)).map_err(|error| self.location(key).error(error))
    }

    /// Reads a list, a map or a text, which is empty if it isn't set.
    pub fn or_empty<T: DeserializeOwned + Default>(&self, key: &'static str) -> Result<T, Error> {
        Ok(self.get::<Option<T>>(key)?.unwrap_or_default())
    }

    /// Reads a text, or `None` if it is empty or not set.
    pub fn text(&self, key: &'static str) -> Result<Option<String>, Error> {
        Ok(self
            .get::<Option<String>>(key)?
            .filter(|text| !text.is_empty()))
    }

    /// Reads a path and makes it absolute. Some paths are passed to the runtime, which has another
    /// working directory.
    pub fn path(&self, key: &'static str) -> Result<Option<PathBuf>, Error> {
        self.text(key)?
            .map(std::path::absolute)
            .transpose()
            .map_err(|error| self.location(key).error(error))
    }

    /// Where a value came from.
    pub fn location(&self, key: &'static str) -> Location {
        self.set
            .get(key)
            .map_or(Location::Default(key), |(_, location)| location.clone())
    }

    /// Whether a field was set to something other than its default.
    pub fn is_changed(&self, field: &Field) -> bool {
        let spell = |value: &Value| match value {
            Value::String(text) => text.clone(),
            Value::Array(items) if items.is_empty() => String::new(),
            Value::Object(entries) if entries.is_empty() => String::new(),
            Value::Null => String::new(),
            other => other.to_string(),
        };
        self.set
            .get(field.key())
            .is_some_and(|(value, _)| spell(value) != spell(&default(field)))
    }

    fn set_default(&mut self, key: &'static str, value: Value) {
        self.set
            .entry(key)
            .or_insert((value, Location::Default(key)));
    }

    /// Without a file, kubelet lets anyone in. We keep the secure defaults that a file would give,
    /// except for a webhook that can't work or that would let more callers in.
    fn default_webhooks_without_file(&mut self) -> Result<(), Error> {
        // There is no API server to ask. Only a certificate from `--client-ca-file` can then
        // authenticate at all.
        if self.text("kubeconfig")?.is_none() {
            self.set_default("authorization.mode", "AlwaysAllow".into());
        }
        // Otherwise every pod's token would give full access.
        if self.value("authorization.mode") == "AlwaysAllow" {
            self.set_default("authentication.webhook.enabled", false.into());
        }
        Ok(())
    }

    /// kubelet fills in defaults after this file and before the drop-ins, so the two defaults here
    /// that depend on other fields see this file alone.
    fn add_main_file(&mut self, path: &Path) -> Result<(), Error> {
        self.add_file(path, MapMerging::Replace)?;
        if let Some(update) = self.set.get("nodeStatusUpdateFrequency").cloned() {
            self.set
                .entry("nodeStatusReportFrequency")
                .or_insert(update);
        }
        if self.get("mergeDefaultEvictionSettings")?
            && let Some((value, location)) = self.set.remove("evictionHard")
        {
            self.put("evictionHard", value, location, MapMerging::Merge);
        }
        Ok(())
    }

    fn add_drop_ins(&mut self, folder: &Path, depth: usize) -> Result<(), Error> {
        let unreadable = |error: io::Error| Location::file(folder, None).error(error);
        if depth > MAX_DOCUMENT_DEPTH {
            return Err(unreadable(io::Error::other(format!(
                "nested deeper than the limit of {MAX_DOCUMENT_DEPTH}"
            ))));
        }
        let mut entries: Vec<_> = fs::read_dir(folder)
            .and_then(Iterator::collect)
            .map_err(unreadable)?;
        entries.sort_by_key(fs::DirEntry::file_name);
        for entry in entries {
            let path = entry.path();
            if entry.file_type().map_err(unreadable)?.is_dir() {
                self.add_drop_ins(&path, depth + 1)?;
            } else if path
                .extension()
                .is_some_and(|extension| extension == "conf")
            {
                self.add_file(&path, MapMerging::Merge)?;
            } else {
                self.warnings.push(format!(
                    "{}: skipped, since a drop-in's name must end in .conf",
                    path.display()
                ));
            }
        }
        Ok(())
    }

    fn add_file(&mut self, path: &Path, merging: MapMerging) -> Result<(), Error> {
        let source = ParsedFile::read(path)?;
        let root = source.root.to_json();
        for (key, expected) in TYPE_META {
            if root[key] != expected {
                let found = root.get(key).map_or("nothing".to_owned(), describe);
                return Err(source
                    .location(key)
                    .error(format!("expected {expected}, found {found}")));
            }
        }
        self.add_section(&source, "", &source.root, merging)
    }

    fn add_section(
        &mut self,
        source: &ParsedFile,
        section: &str,
        node: &Node,
        merging: MapMerging,
    ) -> Result<(), Error> {
        let Content::Map(entries) = &node.content else {
            let error = wrong_type("a map", &node.to_json());
            return Err(source.location(section).error(error));
        };
        for (key, node) in entries {
            let name = join(section, key);
            let inside = |field: &str| {
                field
                    .strip_prefix(&name)
                    .is_some_and(|rest| rest.starts_with('.'))
            };
            let known =
                || fields::all().filter(|field| !field.name.is_empty() && !key.contains('.'));
            if let Some(field) = known().find(|field| field.name == name) {
                self.add_field(source, field, node.to_json(), merging)?;
            } else if !known().any(|field| inside(field.name)) {
                if TYPE_META.iter().all(|(key, _)| *key != name) {
                    self.warn_of_unknown(Location::File {
                        path: source.path.clone(),
                        line: Some(node.line),
                        field: name,
                    });
                }
            } else if node.is_null() {
                self.set.retain(|field, _| !inside(field));
            } else {
                self.add_section(source, &name, node, merging)?;
            }
        }
        Ok(())
    }

    fn warn_of_unknown(&mut self, location: Location) {
        let Location::File { field: name, .. } = &location else {
            return;
        };
        let meant =
            fields::all().find(|field| !name.is_empty() && field.name.eq_ignore_ascii_case(name));
        let hint = meant
            .filter(|field| field.name != name)
            .map(|field| format!(" (did you mean {}?)", field.name));
        self.warnings.push(format!(
            "{location}: unknown field, ignored{}",
            hint.unwrap_or_default()
        ));
    }

    fn add_field(
        &mut self,
        source: &ParsedFile,
        field: &Field,
        value: Value,
        merging: MapMerging,
    ) -> Result<(), Error> {
        if value.is_null() || (field.kind.is_zero(&value) && !field.zero_is_value) {
            self.set.remove(field.name);
            return Ok(());
        }
        let checked = field.kind.check(value);
        let mut value = checked.map_err(|invalid| {
            let location = source.location(&format!("{}{}", field.name, invalid.part));
            location.error(invalid.cause)
        })?;
        if let (ValueType::Path, Value::String(path), Some(folder)) =
            (field.kind, &mut value, source.path.parent())
            && !path.is_empty()
        {
            *path = folder.join(&*path).to_string_lossy().into_owned();
        }
        self.put(field.name, value, source.location(field.name), merging);
        Ok(())
    }

    /// Merges a profile's settings over all others.
    pub fn add_overlay(&mut self, overlay: &ProfileOverlay) -> Result<(), Error> {
        let is_meant = |field: &Field, value: &Value| {
            !value.is_null() && (field.zero_is_value || !field.kind.is_zero(value))
        };
        for (field, value) in overlay
            .allowed()
            .filter(|(field, value)| is_meant(field, value))
        {
            let location = |part| Location::File {
                path: overlay.source.into(),
                line: None,
                field: format!("{}{part}", field.name),
            };
            let value = field
                .kind
                .check(value.clone())
                .map_err(|invalid| location(invalid.part).error(invalid.cause))?;
            self.put(
                field.name,
                value,
                location(String::new()),
                MapMerging::Merge,
            );
        }
        Ok(())
    }

    fn add_flags(&mut self, flags: &KubeletFlags) -> Result<(), Error> {
        for (field, uses) in &flags.given {
            let location = Location::Flag(field.flag);
            let uses: Vec<_> = uses.iter().map(String::as_str).collect();
            let value = field
                .kind
                .parse(&uses)
                .map_err(|invalid| location.clone().error(invalid.cause))?;
            let merging = if matches!(field.kind, ValueType::FeatureGates) {
                MapMerging::Merge
            } else {
                MapMerging::Replace
            };
            self.put(field.key(), value, location, merging);
        }
        Ok(())
    }

    fn put(
        &mut self,
        key: &'static str,
        mut value: Value,
        location: Location,
        merging: MapMerging,
    ) {
        if let Value::Object(entries) = &mut value {
            if let (MapMerging::Merge, Value::Object(mut below)) = (merging, self.value(key)) {
                below.append(entries);
                *entries = below;
            }
            entries.retain(|_, entry| !entry.is_null());
        }
        self.set.insert(key, (value, location));
    }
}

fn default(field: &Field) -> Value {
    if field.default.is_empty() {
        Value::Null
    } else {
        field.kind.parse(&[field.default]).unwrap_or_default()
    }
}
