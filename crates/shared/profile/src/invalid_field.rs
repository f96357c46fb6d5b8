//! The error that names one wrong field of a profile.

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{field}: {message}")]
pub struct InvalidField {
    /// The field's path, such as `spec.hugepages.pages[0].size`.
    pub field: String,
    pub message: String,
}

impl InvalidField {
    pub(crate) fn new(field: impl Into<String>, message: impl Into<String>) -> Self {
        Self {
            field: field.into(),
            message: message.into(),
        }
    }

    /// `field` is a path below `spec`.
    pub(crate) fn in_spec(field: &str, message: impl Into<String>) -> Self {
        Self::new(format!("spec.{field}"), message)
    }
}
