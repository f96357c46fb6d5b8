//! Reads a profile from a file, and reports all that is wrong with it, each with its line.

use std::path::Path;

use plimsoll_config::document::{Document, read_document};
use plimsoll_config::{Error, Location};
use plimsoll_profile::{HostInfo, PerformanceProfile, SPEC_FIELDS};

const FIELDS_OUTSIDE_SPEC: [&str; 7] = [
    "apiVersion",
    "kind",
    "metadata",
    "metadata.name",
    "metadata.labels",
    "metadata.annotations",
    "spec",
];

/// The profile is checked against `host` only if it is valid by itself.
pub fn read(
    path: &Path,
    host: Option<&HostInfo>,
) -> Result<Document<PerformanceProfile>, Vec<Error>> {
    let document = read_document::<PerformanceProfile>(path).map_err(|error| vec![error])?;
    let mut invalid_fields = document.value.validate();
    if let Some(host) = host
        && invalid_fields.is_empty()
    {
        invalid_fields = document.value.validate_for_host(host);
    }
    let unknown_fields = document.unknown_fields.iter().cloned();
    let mut errors: Vec<_> = unknown_fields.map(unknown_field_error).collect();
    for invalid in invalid_fields {
        errors.push(
            document
                .source
                .location(&invalid.field)
                .error(invalid.message),
        );
    }
    if errors.is_empty() {
        Ok(document)
    } else {
        Err(errors)
    }
}

fn unknown_field_error(location: Location) -> Error {
    let suggestion = match &location {
        Location::File { field, .. } => suggest(field),
        _ => None,
    };
    match suggestion {
        Some(field) => location.error(format!("unknown field (did you mean {field}?)")),
        None => location.error("unknown field"),
    }
}

/// A field's path, in a form that is fit for comparing.
struct FieldPath {
    /// The parent's path, without the numbers of list items.
    parent: String,
    /// The last part, in lower case.
    name: String,
}

impl FieldPath {
    fn new(path: &str) -> Self {
        let (parent, name) = path.rsplit_once('.').unwrap_or(("", path));
        Self {
            parent: parent.replace(|letter: char| letter.is_ascii_digit(), ""),
            name: name.to_lowercase(),
        }
    }
}

/// Returns the name of a sibling that is spelled much like `field`, or else the path of such a
/// field elsewhere.
fn suggest(field: &str) -> Option<String> {
    let written = FieldPath::new(field);
    let spec_fields = SPEC_FIELDS.iter().map(|path| format!("spec.{path}"));
    let all_fields = spec_fields.chain(FIELDS_OUTSIDE_SPEC.map(Into::into));
    let similar = all_fields.filter_map(|path| {
        let known = FieldPath::new(&path);
        let max_distance = known.name.len() / 4;
        // Checking the length first keeps a very long name from being slow to compare.
        if written.name.len() > known.name.len() + max_distance {
            return None;
        }
        let distance = strsim::osa_distance(&written.name, &known.name);
        let is_elsewhere = known.parent != written.parent;
        (distance <= max_distance).then_some((is_elsewhere, distance, path))
    });
    let (is_elsewhere, _, path) = similar.min()?;
    if is_elsewhere {
        Some(path)
    } else {
        path.rsplit('.').next().map(Into::into)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn suggests_a_spelling_or_a_place() {
        for (written, meant) in [
            (
                "spec.workloadHints.perPodpowerManagement",
                Some("perPodPowerManagement"),
            ),
            ("spec.hugepages.pages[12].cuont", Some("count")),
            ("spec.topologyPolicy", Some("spec.numa.topologyPolicy")),
            ("metadata.anotations", Some("annotations")),
            ("spec.colour", None),
        ] {
            assert_eq!(super::suggest(written).as_deref(), meant, "{written}");
        }
    }
}
