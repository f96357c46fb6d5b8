//! Decodes CRI's messages as JSON.
//!
//! Our `.proto` file has only the fields that our agent uses. A field that it lacks shows by its
//! number, so that what only kubelet sends is still a difference.

use std::sync::LazyLock;

use plimsoll_harness::{Value, json};
use protox::Compiler;
use protox::prost_reflect::{self, DescriptorPool, DynamicMessage, MethodDescriptor};

const PROTO_FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../crates/node/cri/proto");
/// gRPC puts a flag and the length before each message.
const PREFIX_BYTES: usize = 5;

static POOL: LazyLock<DescriptorPool> = LazyLock::new(|| {
    let mut compiler = Compiler::new([PROTO_FOLDER]).unwrap();
    compiler.open_file("runtime.proto").unwrap();
    compiler.descriptor_pool()
});

/// Finds a call by its name, such as `StopContainer`.
pub fn method(name: &str) -> Option<MethodDescriptor> {
    let find = |service: prost_reflect::ServiceDescriptor| {
        service.methods().find(|method| method.name() == name)
    };
    POOL.services().find_map(find)
}

pub fn decode(kind: prost_reflect::MessageDescriptor, body: &[u8]) -> Value {
    let bytes = body.get(PREFIX_BYTES..).unwrap_or_default();
    match DynamicMessage::decode(kind, bytes) {
        Ok(message) => of_message(&message),
        Err(error) => json!({"undecodable": error.to_string()}),
    }
}

fn of_message(message: &DynamicMessage) -> Value {
    let mut fields = json!({});
    for (field, value) in message.fields() {
        fields[field.name()] = of_value(value);
    }
    for field in message.unknown_fields() {
        let mut bytes = Vec::new();
        field.encode(&mut bytes);
        fields[format!("field {}", field.number())] = bytes.escape_ascii().to_string().into();
    }
    fields
}

fn of_value(value: &prost_reflect::Value) -> Value {
    use prost_reflect::Value as Field;
    match value {
        Field::Bool(value) => json!(value),
        Field::I32(value) | Field::EnumNumber(value) => json!(value),
        Field::I64(value) => json!(value),
        Field::U32(value) => json!(value),
        Field::U64(value) => json!(value),
        Field::F32(value) => json!(value),
        Field::F64(value) => json!(value),
        Field::String(text) => json!(text),
        Field::Bytes(bytes) => json!(bytes.escape_ascii().to_string()),
        Field::Message(message) => of_message(message),
        Field::List(items) => items.iter().map(of_value).collect(),
        Field::Map(entries) => entries
            .iter()
            .map(|(key, value)| (key.as_str().unwrap_or_default(), of_value(value)))
            .collect(),
    }
}
