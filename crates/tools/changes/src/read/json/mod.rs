//! Reads JSON Lines or a JSON array: `plimsoll load`'s history, Orion's output, kube-burner's
//! documents, or anyone's objects with one for each run.

mod flat;
pub mod kube_burner;
mod runs;
mod split;

use self::flat::FlatObject;
use self::runs::RunReader;
pub use self::split::is_json;
use self::split::{malformed, split_objects, without_nan};
use super::collector::Collector;
use super::error::{Error, Position};
use super::hints::Hints;

/// Adds the file's runs to `collector`, and its kube-burner documents to `kube_burner`.
pub fn read(
    file: &Position,
    text: &str,
    hints: Hints,
    collector: &mut Collector,
    kube_burner: &mut kube_burner::Runs,
) -> Result<(), Error> {
    let text = without_nan(text);
    let objects = split_objects(file, &text, collector)?;
    let mut runs = RunReader::new(&objects, hints);
    let mut flat = FlatObject::default();
    for object in &objects {
        flat.parse(object.text)
            .map_err(|error| malformed(file, object.line, error))?;
        let position = file.at(object.line);
        if kube_burner::is_document(&flat) {
            kube_burner.add(&position, &flat)?;
        } else {
            runs.add(position, &flat, collector)?;
        }
    }
    runs.finish()
}

/// Reads only kube-burner's documents. A results folder may hold other JSON too, which is skipped.
pub fn read_kube_burner(
    file: &Position,
    text: &str,
    collector: &mut Collector,
    kube_burner: &mut kube_burner::Runs,
) -> Result<(), Error> {
    let text = without_nan(text);
    let mut flat = FlatObject::default();
    for object in split_objects(file, &text, collector)? {
        if flat.parse(object.text).is_ok() && kube_burner::is_document(&flat) {
            kube_burner.add(&file.at(object.line), &flat)?;
        }
    }
    Ok(())
}
