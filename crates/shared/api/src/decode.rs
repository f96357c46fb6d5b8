//! Decodes objects that the API server accepts, but that Rust's types or serde_json would refuse.
//!
//! An object is repaired only after a plain decode has failed. There are three repairs:
//!
//! - A time outside the range of [`jiff::Timestamp`] becomes the nearest one inside it. The common
//!   "never" of `9999-12-31T23:59:59Z` is such a time.
//! - The `fieldsV1` of `managedFields`, which may nest too deeply and which we never read, is
//!   emptied.
//! - Bytes that aren't UTF-8, which a field of raw JSON may hold, become U+FFFD.

#![deny(clippy::indexing_slicing)]

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

const EARLIEST: &str = "0000-01-01T00:00:00Z";
const LATEST: &str = "9999-12-30T22:00:00Z";
/// No built-in kind has a time this deep, so the search for one ends here.
const MAX_DEPTH: usize = 16;
/// Maps whose keys and values are users' own text, even where they look like times.
const TEXT_MAPS: [&str; 6] = [
    "annotations",
    "data",
    "nodeSelector",
    "options",
    "parameters",
    "volumeAttributes",
];

/// Decodes an object's JSON, and repairs it if need be.
pub fn decode<T: DeserializeOwned>(json: &[u8]) -> serde_json::Result<T> {
    decode_with(json, &mut |json| serde_json::from_slice(json))
}

/// Like [`decode`], with the caller's own decoder.
pub(crate) fn decode_with<T>(
    json: &[u8],
    decode: &mut impl FnMut(&[u8]) -> serde_json::Result<T>,
) -> serde_json::Result<T> {
    decode(json).or_else(|_| decode(repair(json)?.as_bytes()))
}

fn repair(json: &[u8]) -> serde_json::Result<String> {
    let text = String::from_utf8_lossy(json);
    let mut repaired = String::with_capacity(json.len());
    copy_repaired(serde_json::from_str(&text)?, "", MAX_DEPTH, &mut repaired)?;
    Ok(repaired)
}

/// Appends `value` to `out`, repaired down to `depth` levels below it. `field` is its name, or the
/// name of the list that it is in.
fn copy_repaired(
    value: &RawValue,
    field: &str,
    depth: usize,
    out: &mut String,
) -> serde_json::Result<()> {
    let text = value.get();
    let depth_below = depth.checked_sub(1).filter(|_| !TEXT_MAPS.contains(&field));
    match (text.as_bytes().first(), depth_below) {
        (Some(b'{'), _) if field == "fieldsV1" => out.push_str("{}"),
        (Some(b'{'), Some(depth)) => {
            let entries: BTreeMap<String, &RawValue> = serde_json::from_str(text)?;
            out.push('{');
            for (index, (key, entry)) in entries.iter().enumerate() {
                if index > 0 {
                    out.push(',');
                }
                out.push_str(&serde_json::to_string(key)?);
                out.push(':');
                // A PodDisruptionBudget's `disruptedPods` maps pods' names to times.
                let name = if field == "disruptedPods" {
                    "time"
                } else {
                    key
                };
                copy_repaired(entry, name, depth, out)?;
            }
            out.push('}');
        }
        (Some(b'['), Some(depth)) => {
            let items: Vec<&RawValue> = serde_json::from_str(text)?;
            out.push('[');
            for (index, item) in items.into_iter().enumerate() {
                if index > 0 {
                    out.push(',');
                }
                copy_repaired(item, field, depth, out)?;
            }
            out.push(']');
        }
        (Some(b'"'), _) if holds_time(field) => match nearest_in_range(text.trim_matches('"')) {
            Some(time) => out.extend(["\"", time, "\""]),
            None => out.push_str(text),
        },
        _ => out.push_str(text),
    }
    Ok(())
}

/// Whether a field of this name holds a time, by the API's naming conventions.
fn holds_time(field: &str) -> bool {
    ["Time", "Timestamp", "At"]
        .iter()
        .any(|end| field.ends_with(end))
        || ["time", "timeAdded", "notAfter", "notBefore"].contains(&field)
}

/// The replacement for a time that is out of range, or `None` for any other text. A client that
/// speaks protobuf can store any year, and the API server then writes that year in JSON.
fn nearest_in_range(time: &str) -> Option<&'static str> {
    time.parse::<Timestamp>().err()?;
    let (year, _) = time.trim_start_matches('-').split_once('-')?;
    match year.parse::<u64>().ok()? {
        _ if time.starts_with('-') => Some(EARLIEST),
        9999.. => Some(LATEST),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::{core::v1::Pod, policy::v1::PodDisruptionBudget};
    use serde_json::json;

    use super::*;

    #[test]
    fn a_time_out_of_range_reads_as_the_nearest_and_users_text_is_kept() {
        let cases = [
            ("9999-12-31T23:59:59Z", LATEST),
            ("10000-01-01T11:59:59Z", LATEST),
            ("292277026596-12-04T15:30:07Z", LATEST),
            ("-0300-01-01T00:00:00Z", EARLIEST),
            ("-0001-12-31T12:00:00Z", EARLIEST),
            ("9999-12-30T01:00:00Z", "9999-12-30T01:00:00Z"),
        ];
        let never = "9999-12-31T23:59:59Z";
        for (written, read) in cases {
            let pod = json!({
                "metadata": {
                    "annotations": {"expiryTime": never},
                    "managedFields": [{"time": never}],
                },
                "spec": {"containers": [
                    {"name": "c", "env": [{"name": "startTime", "value": never}]},
                ]},
                "status": {"startTime": written, "message": "a \"quoted\" word"},
            });
            let got =
                serde_json::to_value(decode::<Pod>(pod.to_string().as_bytes()).unwrap()).unwrap();
            assert_eq!(
                got["status"],
                json!({"startTime": read, "message": "a \"quoted\" word"})
            );
            assert_eq!(
                (&got["spec"], &got["metadata"]["annotations"]),
                (&pod["spec"], &json!({"expiryTime": never}))
            );
        }
        let budget =
            json!({"metadata": {}, "status": {"disruptedPods": {"data": never}}}).to_string();
        let disrupted = decode::<PodDisruptionBudget>(budget.as_bytes())
            .unwrap()
            .status
            .unwrap()
            .disrupted_pods;
        assert_eq!(disrupted.unwrap()["data"].0.to_string(), LATEST);
    }

    #[test]
    fn managed_fields_may_be_of_any_depth() {
        let deep = format!("{}1{}", r#"{"f:a":"#.repeat(9000), "}".repeat(9000));
        let pod = format!(
            r#"{{"metadata": {{"name": "odd", "managedFields": [{{"fieldsV1": {deep}}}]}}}}"#
        );
        assert_eq!(
            decode::<Pod>(pod.as_bytes())
                .unwrap()
                .metadata
                .name
                .as_deref(),
            Some("odd")
        );
    }

    #[test]
    fn managed_fields_may_hold_any_bytes() {
        let pod = b"{\"metadata\": {\"name\": \"odd\", \
                    \"managedFields\": [{\"fieldsV1\": {\"f:\xff\": {}}}]}}";
        assert_eq!(
            decode::<Pod>(pod).unwrap().metadata.name.as_deref(),
            Some("odd")
        );
    }

    #[test]
    fn what_is_wrong_in_another_way_stays_an_error() {
        for text in [
            r#"{"status": {"startTime": "soon"}}"#,
            r#"{"spec": 1}"#,
            r#"{"spec": {"#,
        ] {
            assert!(decode::<Pod>(text.as_bytes()).is_err(), "{text}");
        }
    }
}
