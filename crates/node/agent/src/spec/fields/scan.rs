//! Holds a pod's JSON to the [`table`](super::table) in one pass, which builds nothing for a pod
//! that has only fields that the agent handles.

use std::{borrow::Cow, fmt};

use k8s_openapi::api::core::v1::PodSpec;
use serde::{
    Deserialize, Deserializer,
    de::{DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor},
};
use serde_json::value::RawValue;

use super::table::{Fields, POD_SPEC, Treatment};

/// How much of an unknown name or value is quoted.
const MAX_QUOTED_CHARS: usize = 64;

/// The paths of a spec's fields that the agent can't act on.
#[derive(Default)]
pub struct Findings {
    /// Where only the value is refused, it follows in brackets.
    pub refused: Vec<String>,
    /// The fields that the table doesn't have.
    pub unknown: Vec<String>,
}

/// Lists the fields of `spec` that the table refuses.
pub fn refused(spec: &PodSpec) -> Vec<String> {
    match serde_json::to_vec(spec).and_then(|json| scan(&json)) {
        Ok(findings) => findings.refused,
        Err(error) => vec![format!("spec ({error})")],
    }
}

/// Scans the JSON of a pod's spec.
pub fn scan(spec: &[u8]) -> serde_json::Result<Findings> {
    let mut scanner = Scanner::default();
    let root = Objects {
        fields: POD_SPEC,
        scanner: &mut scanner,
    };
    root.deserialize(&mut serde_json::Deserializer::from_slice(spec))?;
    Ok(scanner.findings)
}

#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

enum Step {
    Field(&'static str),
    Index(usize),
}

#[derive(Default)]
struct Scanner {
    /// The way from the spec to the object that is being read.
    steps: Vec<Step>,
    findings: Findings,
}

impl Scanner {
    fn path_of(&self, field: &str) -> String {
        let steps = self.steps.iter().map(|step| match step {
            Step::Field(name) => format!(".{name}"),
            Step::Index(index) => format!("[{index}]"),
        });
        format!("spec{}.{}", steps.collect::<String>(), quoted(field))
    }

    /// An empty string asks for the default, as it does in Go.
    fn check_value(&mut self, field: &str, value: Option<Text>, is_known: impl Fn(&str) -> bool) {
        if let Some(Text(value)) = value
            && !value.is_empty()
            && !is_known(&value)
        {
            let finding = format!("{} ({})", self.path_of(field), quoted(&value));
            self.findings.refused.push(finding);
        }
    }
}

/// Shortens users' text, and keeps it on one line.
fn quoted(text: &str) -> String {
    let start = text.chars().take(MAX_QUOTED_CHARS);
    start.flat_map(char::escape_debug).collect()
}

fn is_set(value: &RawValue) -> bool {
    !matches!(value.get(), "null" | "[]")
}

/// Reads an object that has `fields`, or a list of such objects.
struct Objects<'a> {
    fields: Fields,
    scanner: &'a mut Scanner,
}

impl<'de> DeserializeSeed<'de> for Objects<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Objects<'_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an object or a list of objects")
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        let Self { fields, scanner } = self;
        for index in 0..usize::MAX {
            scanner.steps.push(Step::Index(index));
            let item = items.next_element_seed(Objects { fields, scanner })?;
            scanner.steps.pop();
            if item.is_none() {
                break;
            }
        }
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<(), A::Error> {
        let scanner = self.scanner;
        while let Some(Text(key)) = object.next_key()? {
            let Some(&(name, treatment)) = self.fields.iter().find(|(name, _)| *name == key) else {
                if is_set(object.next_value()?) {
                    scanner.findings.unknown.push(scanner.path_of(&key));
                }
                continue;
            };
            match treatment {
                Treatment::Handled | Treatment::Elsewhere(_) => {
                    object.next_value::<IgnoredAny>()?;
                }
                Treatment::OneOf(known) => {
                    scanner.check_value(name, object.next_value()?, |it| known.contains(&it));
                }
                Treatment::Where(is_known) => {
                    scanner.check_value(name, object.next_value()?, is_known);
                }
                Treatment::Object(fields) => {
                    scanner.steps.push(Step::Field(name));
                    object.next_value_seed(Objects { fields, scanner })?;
                    scanner.steps.pop();
                }
                Treatment::Refused => {
                    if is_set(object.next_value()?) {
                        scanner.findings.refused.push(scanner.path_of(name));
                    }
                }
            }
        }
        Ok(())
    }
}
