//! Holds the table to the API's types, and tests what the scan finds.

use std::{cell::RefCell, iter};

use k8s_openapi::api::core::v1::PodSpec;
use plimsoll_node_pod::{PodExt, annotations::UNKNOWN_FIELDS};
use serde::{
    Deserialize, Deserializer,
    de::{
        IntoDeserializer, Visitor,
        value::{Error, MapDeserializer, SeqDeserializer},
    },
    forward_to_deserialize_any,
};
use serde_json::{Value, from_value, json};

use super::{
    refused,
    table::{Fields, POD_SPEC, Treatment},
    unknown,
};

/// Pretends to hold a value of whatever type is decoded from it. Each struct tells it the names of
/// its fields, and it compares those with the table's.
struct Probe<'a> {
    path: String,
    treatment: Treatment,
    faults: &'a RefCell<Vec<String>>,
}

impl Probe<'_> {
    fn fault(&self, field: &str, what: &str) {
        let fault = format!("{}{field} {what}", self.path);
        self.faults.borrow_mut().push(fault);
    }

    fn expect_no_fields(&self) {
        if matches!(self.treatment, Treatment::Object(_)) {
            self.fault("", "has no fields");
        }
    }
}

impl IntoDeserializer<'_> for Probe<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

impl<'de> Deserializer<'de> for Probe<'_> {
    type Error = Error;

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        names: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        let table: Fields = match self.treatment {
            Treatment::Object(table) => table,
            _ => &[],
        };
        for (name, _) in table.iter().filter(|(name, _)| !names.contains(name)) {
            self.fault(&format!(".{name}"), "is not in the types");
        }
        let mut below = Vec::new();
        for name in names {
            match table.iter().find(|(known, _)| known == name) {
                None => self.fault(&format!(".{name}"), "is not in the table"),
                Some((_, Treatment::Refused | Treatment::Elsewhere(_))) => {}
                Some(&(_, treatment)) => {
                    let probe = Probe {
                        path: format!("{}.{name}", self.path),
                        treatment,
                        faults: self.faults,
                    };
                    below.push((*name, probe));
                }
            }
        }
        visitor.visit_map(MapDeserializer::new(below.into_iter()))
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_some(self)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_seq(SeqDeserializer::new(iter::once(self)))
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_map(MapDeserializer::new(iter::once(("key", self))))
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.expect_no_fields();
        visitor.visit_bool(true)
    }

    fn deserialize_i32<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_i64(visitor)
    }

    fn deserialize_i64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.expect_no_fields();
        visitor.visit_i64(1)
    }

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.expect_no_fields();
        visitor.visit_str("1")
    }

    forward_to_deserialize_any! {
        i8 i16 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf unit unit_struct tuple
        tuple_struct enum identifier ignored_any
    }
}

/// Where `table` and the types of a pod's spec disagree.
fn faults_of(table: Fields) -> Vec<String> {
    let faults = RefCell::default();
    let probe = Probe {
        path: "spec".into(),
        treatment: Treatment::Object(table),
        faults: &faults,
    };
    PodSpec::deserialize(probe).unwrap();
    faults.into_inner()
}

#[test]
fn every_field_of_the_types_is_handled_refused_or_not_the_nodes_business() {
    assert_eq!(faults_of(POD_SPEC), [""; 0]);
}

#[test]
fn a_field_that_the_table_lacks_is_found_at_any_depth() {
    const VOLUME: Fields = &[("hostPath", Treatment::Handled), ("x", Treatment::Refused)];
    let faults = faults_of(&[("volumes", Treatment::Object(VOLUME))]);
    for fault in [
        "spec.hostUsers is not in the table",
        "spec.volumes.hostPath.type is not in the table",
        "spec.volumes.x is not in the types",
    ] {
        assert!(faults.iter().any(|found| found == fault), "{fault}");
    }
}

#[test]
fn a_refused_field_or_value_is_named() {
    let rule = |action| json!({"action": action, "exitCodes": {"operator": "In", "values": [1]}});
    let spec = json!({
        "containers": [{"name": "fine", "imagePullPolicy": "", "volumeDevices": []}, {
            "name": "c",
            "lifecycle": {"stopSignal": "SIGNEW"},
            "livenessProbe": {"httpGet": {"port": 1, "protocol": "HTTP2"}},
            "readinessProbe": {"httpGet": {"port": 1, "protocol": "HTTP1"}},
            "restartPolicyRules": [rule("Restart"), rule("RestartAllContainers")],
            "volumeMounts": [{"bindMountOptions": ["noexec"]}],
        }],
        "schedulingGroup": {"podGroupName": "gang"},
        "volumes": [{"emptyDir": {"medium": "Tape\n"}}, {"secret": {"defaultUser": 0}}],
    });
    assert_eq!(
        refused(&from_value(spec).unwrap()),
        [
            "spec.containers[1].lifecycle.stopSignal (SIGNEW)",
            "spec.containers[1].livenessProbe.httpGet.protocol (HTTP2)",
            "spec.containers[1].restartPolicyRules[1].action (RestartAllContainers)",
            "spec.containers[1].volumeMounts[0].bindMountOptions",
            "spec.volumes[0].emptyDir.medium (Tape\\n)",
            "spec.volumes[1].secret.defaultUser",
        ]
    );
}

#[test]
fn an_unknown_field_is_refused_in_a_security_context_or_a_volume_and_else_ignored() {
    let decode = |pod: Value| unknown::decode_pod(pod.to_string().as_bytes()).unwrap();
    let pod = decode(json!({"status": {"new": 1}, "spec": {
        "containers": [{
            "new": {"securityContext": {"a": 1}},
            "securityContext": {"capabilities": {"ambient": ["ALL"]}},
            "volumeMounts": [{"name": "v"}, {"new": false}],
        }],
        "nodeSelector": {"any": "label"},
        "securityContext": {"new": true, "unset": null},
        "tolerations": [{"new\nline": 1}],
        "volumes": [{"name": "v", "newKind": {}}],
    }}));
    assert_eq!(
        Vec::from_iter(unknown::refused(&pod)),
        [
            "spec.containers[0].securityContext.capabilities.ambient",
            "spec.containers[0].volumeMounts[1].new",
            "spec.securityContext.new",
            "spec.volumes[0].newKind",
        ]
    );
    assert_eq!(
        Vec::from_iter(unknown::ignored(&pod)),
        ["spec.containers[0].new", "spec.tolerations[0].new\\nline"]
    );
    let forged =
        decode(json!({"metadata": {"annotations": {UNKNOWN_FIELDS: "spec.volumes[0].x"}}}));
    assert_eq!(forged.annotation(UNKNOWN_FIELDS), None);
}
