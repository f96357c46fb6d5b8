//! A profile in a file, and all that is wrong with it, line by line.

use std::path::Path;

use plimsoll_config::document::{Document, read_document};
use plimsoll_config::{Error, Location};
use plimsoll_profile::{HostInfo, PerformanceProfile, SPEC_FIELDS};

/// Whether it fits `host` is asked only of a profile that is sound by itself.
pub(crate) fn read(
    path: &Path,
    host: Option<&HostInfo>,
) -> Result<Document<PerformanceProfile>, Vec<Error>> {
    let document = read_document::<PerformanceProfile>(path).map_err(|error| vec![error])?;
    let mut errors = Vec::from_iter(document.unknown_fields.iter().cloned().map(unknown));
    let mut problems = document.value.validate();
    if let Some(host) = host.filter(|_| problems.is_empty()) {
        problems = document.value.validate_for_host(host);
    }
    errors.extend(problems.into_iter().map(|problem| {
        document
            .source
            .location(&problem.field)
            .error(problem.message)
    }));
    if errors.is_empty() {
        Ok(document)
    } else {
        Err(errors)
    }
}

fn unknown(place: Location) -> Error {
    let meant = match &place {
        Location::File { field, .. } => nearest(field),
        _ => None,
    };
    place.error(format!(
        "unknown field{}",
        meant
            .map(|name| format!(" (did you mean {name}?)"))
            .unwrap_or_default()
    ))
}

/// The name of a sibling that is spelled much like `field`, or else the path of such a field
/// elsewhere.
fn nearest(field: &str) -> Option<String> {
    let split = |path: &str| {
        let (parent, name) = path.rsplit_once('.').unwrap_or(("", path));
        (
            parent.replace(|letter: char| letter.is_ascii_digit(), ""),
            name.to_lowercase(),
        )
    };
    let (parent, name) = split(field);
    let top = [
        "apiVersion",
        "kind",
        "metadata",
        "metadata.name",
        "metadata.labels",
        "metadata.annotations",
        "spec",
    ];
    let known = SPEC_FIELDS
        .split_whitespace()
        .map(|path| format!("spec.{path}"))
        .chain(top.map(Into::into));
    let near = known.filter_map(|path| {
        let (its_parent, its_name) = split(&path);
        let room = its_name.len() / 4;
        let distance = (name.len() <= its_name.len() + room)
            .then(|| strsim::osa_distance(&name, &its_name))?;
        (distance <= room).then_some((its_parent != parent, distance, path))
    });
    let (elsewhere, _, path) = near.min()?;
    Some(
        if elsewhere {
            &path
        } else {
            path.rsplit('.').next()?
        }
        .into(),
    )
}

#[cfg(test)]
mod tests {
    #[test]
    fn suggests_a_spelling_or_a_place() {
        for (given, meant) in [
            (
                "spec.workloadHints.perPodpowerManagement",
                Some("perPodPowerManagement"),
            ),
            ("spec.hugepages.pages[12].cuont", Some("count")),
            ("spec.topologyPolicy", Some("spec.numa.topologyPolicy")),
            ("metadata.anotations", Some("annotations")),
            ("spec.colour", None),
        ] {
            assert_eq!(super::nearest(given).as_deref(), meant, "{given}");
        }
    }
}
