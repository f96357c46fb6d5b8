//! Stacks the defaults, the file, its drop-ins and the flags, and remembers where each value came
//! from.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::document::tree::{Content, Node};
use crate::document::{MAX_DOCUMENT_DEPTH, ParsedFile, join};
use crate::fields::{self, Field};
use crate::kind::{Kind, describe};
use crate::{Error, KubeletFlags, Location, ProfileOverlay};

const TYPE: [(&str, &str); 2] = [
    ("apiVersion", "kubelet.config.k8s.io/v1beta1"),
    ("kind", "KubeletConfiguration"),
];

#[derive(Default)]
pub(crate) struct Layers {
    set: BTreeMap<&'static str, (Value, Location)>,
    pub warnings: Vec<String>,
}

/// How a map meets the one below it.
#[derive(Clone, Copy, PartialEq)]
enum Maps {
    Replace,
    Merge,
}

impl Layers {
    pub fn stack(flags: &KubeletFlags) -> Result<Self, Error> {
        let mut flags_alone = Self::default();
        flags_alone.add_flags(flags)?;

        let mut layers = Self::default();
        let file = flags_alone.path("config")?;
        match &file {
            Some(file) => layers.add_main_file(file)?,
            // Nor does kubelet evict without a file.
            None => layers.set_default("evictionHard", json!({})),
        }
        if let Some(folder) = flags_alone.path("config-dir")? {
            layers.add_drop_ins(&folder, 0)?;
        }
        layers.add_flags(flags)?;
        if file.is_none() {
            layers.fit_webhooks_to_flags()?;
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
        serde_json::from_value(self.value(key)).map_err(|error| self.place(key).error(error))
    }

    /// A list, map or text, which is empty if it is not set.
    pub fn or_empty<T: DeserializeOwned + Default>(&self, key: &'static str) -> Result<T, Error> {
        Ok(self.get::<Option<T>>(key)?.unwrap_or_default())
    }

    pub fn text(&self, key: &'static str) -> Result<Option<String>, Error> {
        Ok(self
            .get::<Option<String>>(key)?
            .filter(|text| !text.is_empty()))
    }

    /// An absolute path, since the runtime, which is handed some of them, has another working
    /// directory.
    pub fn path(&self, key: &'static str) -> Result<Option<PathBuf>, Error> {
        self.text(key)?
            .map(std::path::absolute)
            .transpose()
            .map_err(|error| self.place(key).error(error))
    }

    pub fn place(&self, key: &'static str) -> Location {
        self.set
            .get(key)
            .map_or(Location::Default(key), |(_, place)| place.clone())
    }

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

    /// Without a file kubelet lets anyone in. We keep a file's closed defaults, but for a webhook
    /// that can't work or would let more callers in.
    fn fit_webhooks_to_flags(&mut self) -> Result<(), Error> {
        // There is no API server to ask. Only a certificate of `--client-ca-file` is then
        // recognised at all.
        if self.text("kubeconfig")?.is_none() {
            self.set_default("authorization.mode", "AlwaysAllow".into());
        }
        // Or every pod's token would give full access.
        if self.value("authorization.mode") == "AlwaysAllow" {
            self.set_default("authentication.webhook.enabled", false.into());
        }
        Ok(())
    }

    /// kubelet fills in defaults after this file and before the drop-ins, so these two rules see
    /// this file alone.
    fn add_main_file(&mut self, path: &Path) -> Result<(), Error> {
        self.add_file(path, Maps::Replace)?;
        if let Some(update) = self.set.get("nodeStatusUpdateFrequency").cloned() {
            self.set
                .entry("nodeStatusReportFrequency")
                .or_insert(update);
        }
        if self.get("mergeDefaultEvictionSettings")?
            && let Some((value, place)) = self.set.remove("evictionHard")
        {
            self.put("evictionHard", value, place, Maps::Merge);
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
                self.add_file(&path, Maps::Merge)?;
            } else {
                self.warnings.push(format!(
                    "{}: skipped, since a drop-in's name must end in .conf",
                    path.display()
                ));
            }
        }
        Ok(())
    }

    fn add_file(&mut self, path: &Path, maps: Maps) -> Result<(), Error> {
        let source = ParsedFile::read(path)?;
        let root = source.root.to_json();
        for (key, expected) in TYPE {
            if root[key] != expected {
                let found = root.get(key).map_or("nothing".to_owned(), describe);
                return Err(source
                    .location(key)
                    .error(format!("expected {expected}, found {found}")));
            }
        }
        self.add_section(&source, "", &source.root, maps)
    }

    fn add_section(
        &mut self,
        source: &ParsedFile,
        section: &str,
        node: &Node,
        maps: Maps,
    ) -> Result<(), Error> {
        let Content::Map(entries) = &node.content else {
            return Err(source.location(section).error(format!(
                "expected a map, found {}",
                describe(&node.to_json())
            )));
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
                self.add_field(source, field, node.to_json(), maps)?;
            } else if !known().any(|field| inside(field.name)) {
                if TYPE.iter().all(|(key, _)| *key != name) {
                    self.warn_of_unknown(Location::File {
                        path: source.path.clone(),
                        line: Some(node.line),
                        field: name,
                    });
                }
            } else if node.is_null() {
                self.set.retain(|field, _| !inside(field));
            } else {
                self.add_section(source, &name, node, maps)?;
            }
        }
        Ok(())
    }

    fn warn_of_unknown(&mut self, place: Location) {
        let Location::File { field: name, .. } = &place else {
            return;
        };
        let meant =
            fields::all().find(|field| !name.is_empty() && field.name.eq_ignore_ascii_case(name));
        let hint = meant
            .filter(|field| field.name != name)
            .map(|field| format!(" (did you mean {}?)", field.name));
        self.warnings.push(format!(
            "{place}: unknown field, ignored{}",
            hint.unwrap_or_default()
        ));
    }

    fn add_field(
        &mut self,
        source: &ParsedFile,
        field: &Field,
        value: Value,
        maps: Maps,
    ) -> Result<(), Error> {
        if value.is_null() || (field.kind.is_zero(&value) && !field.zero_counts) {
            self.set.remove(field.name);
            return Ok(());
        }
        let checked = field.kind.check(value);
        let mut value = checked.map_err(|f| {
            source
                .location(&format!("{}{}", field.name, f.part))
                .error(f.message)
        })?;
        if let (Kind::Path, Value::String(path), Some(folder)) =
            (field.kind, &mut value, source.path.parent())
            && !path.is_empty()
        {
            *path = folder.join(&*path).to_string_lossy().into_owned();
        }
        self.put(field.name, value, source.location(field.name), maps);
        Ok(())
    }

    pub fn add_overlay(&mut self, overlay: &ProfileOverlay) -> Result<(), Error> {
        let is_meant = |field: &Field, value: &Value| {
            !value.is_null() && (field.zero_counts || !field.kind.is_zero(value))
        };
        for (field, value) in overlay
            .taken()
            .filter(|(field, value)| is_meant(field, value))
        {
            let place = |part| Location::File {
                path: overlay.source.into(),
                line: None,
                field: format!("{}{part}", field.name),
            };
            let value = field
                .kind
                .check(value.clone())
                .map_err(|fault| place(fault.part).error(fault.message))?;
            self.put(field.name, value, place(String::new()), Maps::Merge);
        }
        Ok(())
    }

    fn add_flags(&mut self, flags: &KubeletFlags) -> Result<(), Error> {
        for (field, uses) in &flags.given {
            let place = Location::Flag(field.flag);
            let uses: Vec<_> = uses.iter().map(String::as_str).collect();
            let value = field
                .kind
                .parse(&uses)
                .map_err(|fault| place.clone().error(fault.message))?;
            let maps = if matches!(field.kind, Kind::Gates) {
                Maps::Merge
            } else {
                Maps::Replace
            };
            self.put(field.key(), value, place, maps);
        }
        Ok(())
    }

    fn put(&mut self, key: &'static str, mut value: Value, place: Location, maps: Maps) {
        if let Value::Object(entries) = &mut value {
            if let (Maps::Merge, Value::Object(mut below)) = (maps, self.value(key)) {
                below.append(entries);
                *entries = below;
            }
            entries.retain(|_, entry| !entry.is_null());
        }
        self.set.insert(key, (value, place));
    }
}

fn default(field: &Field) -> Value {
    if field.default.is_empty() {
        Value::Null
    } else {
        field.kind.parse(&[field.default]).unwrap_or_default()
    }
}
