//! `PLIMSOLL_FIELD_VALIDATION`, which makes the API server check the fields of all our writes.
//!
//! By default the API server drops a field that it doesn't know, so that a server of another
//! version never refuses us. That also hides a misspelt field, so tests set the variable to
//! `Strict`.

use std::{borrow::Cow, sync::LazyLock};

use http::Method;

use crate::url::with_query;
use crate::{Error, escape};

/// The variable's value. The API server checks it, and names the values that it takes.
static DIRECTIVE: LazyLock<Option<String>> = LazyLock::new(|| {
    std::env::var("PLIMSOLL_FIELD_VALIDATION")
        .ok()
        .filter(|directive| !directive.is_empty())
});

/// The path to request: for a create, update or patch, it carries the variable's value.
pub(crate) fn request_path<'a>(method: &Method, path: &'a str) -> Cow<'a, str> {
    match DIRECTIVE.as_deref() {
        Some(directive) => with_directive(method, path, directive),
        None => path.into(),
    }
}

/// While the variable is set, logs each write that the API server found malformed. Callers that can
/// do without a write, such as that of an event, would otherwise hide the mistake.
pub(crate) fn log_refusal(method: &Method, path: &str, refusal: &Error) {
    if DIRECTIVE.is_some() && has_fields(method) && matches!(refusal.code(), Some(400 | 422)) {
        tracing::warn!("the API server refused {method} {path}: {refusal}");
    }
}

fn has_fields(method: &Method) -> bool {
    matches!(*method, Method::POST | Method::PUT | Method::PATCH)
}

fn with_directive<'a>(method: &Method, path: &'a str, directive: &str) -> Cow<'a, str> {
    if !has_fields(method) || path.contains("fieldValidation=") {
        return path.into();
    }
    with_query(path, &format!("fieldValidation={}", escape(directive))).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_writes_without_a_directive_of_their_own_get_one() {
        for (method, path, added) in [
            (Method::POST, "/pods", "?fieldValidation=Strict"),
            (Method::PUT, "/pods/a", "?fieldValidation=Strict"),
            (Method::PATCH, "/a?force=true", "&fieldValidation=Strict"),
            (Method::POST, "/pods?fieldValidation=Ignore", ""),
            (Method::GET, "/pods", ""),
            (Method::DELETE, "/pods/a", ""),
        ] {
            assert_eq!(
                with_directive(&method, path, "Strict"),
                format!("{path}{added}")
            );
        }
    }
}
