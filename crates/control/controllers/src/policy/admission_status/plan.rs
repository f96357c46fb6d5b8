//! The warnings of a whole policy: each of its expressions, checked for each kind that it matches.

use cel::IdedExpr;
use cel::common::ast::SourceInfo;

use super::checker::{self, TypeError};
use super::environment::Environment;
use super::functions::Functions;
use super::kinds::Kinds;
use crate::views::validating_admission_policy::{ExpressionWarning, PolicySpec};

/// The API server refuses an expression that is nested deeper than 250.
const MAX_DEPTH: u16 = 256;
/// A longer expression isn't checked. The parser can take over 2 KiB of memory for each byte.
const MAX_EXPRESSION_BYTES: usize = 16 << 10;
/// The check ends when a policy's warnings are this long, so that its status can still be stored.
const MAX_WARNING_BYTES: usize = 256 << 10;

pub fn warnings(spec: &PolicySpec, kinds: &Kinds) -> Vec<ExpressionWarning> {
    let params = kinds.params.as_ref().and_then(|params| params.cel_type());
    let mut environments = Vec::new();
    for matched in &kinds.matched {
        let environment = |object| (&matched.kind, Environment::new(object, params.clone()));
        environments.extend(matched.cel_type().map(environment));
    }
    if environments.is_empty() {
        return Vec::new();
    }
    let parser = Parser::new();
    let functions = Functions::new();

    // As upstream, an error in a variable isn't reported. It only makes the variable `dyn`.
    for variable in &spec.variables {
        let Some((expression, _)) = parser.parse(&variable.expression) else {
            continue;
        };
        for (_, environment) in &mut environments {
            let outcome = checker::check(&expression, environment, &functions);
            environment.add_variable(&variable.name, &outcome.result);
        }
    }

    let mut warnings = Vec::new();
    let mut room = MAX_WARNING_BYTES;
    for (field_ref, text) in expressions(spec) {
        if room == 0 {
            break;
        }
        let Some((expression, source)) = parser.parse(text) else {
            continue;
        };
        let mut paragraphs = Vec::new();
        for (kind, environment) in &environments {
            let errors = checker::check(&expression, environment, &functions).errors;
            let described = describe(errors, &source, &mut room);
            if !described.is_empty() {
                paragraphs.push(format!("{kind}: {described}\n"));
            }
        }
        if !paragraphs.is_empty() {
            let warning = paragraphs.join("\n");
            warnings.push(ExpressionWarning { field_ref, warning });
        }
    }
    warnings
}

/// The expressions that get warnings, each with the path of its field.
fn expressions(spec: &PolicySpec) -> impl Iterator<Item = (String, &str)> {
    let validations = spec.validations.iter().enumerate();
    let all = validations.flat_map(|(index, validation)| {
        [
            ("expression", &validation.expression),
            ("messageExpression", &validation.message_expression),
        ]
        .map(|(field, text)| (format!("spec.validations[{index}].{field}"), text.as_str()))
    });
    all.filter(|(_, text)| !text.is_empty())
}

/// Knows the macros that Kubernetes has.
struct Parser(cel::Env);

impl Parser {
    fn new() -> Self {
        let mut library = cel::Env::stdlib();
        // These fail only for what is declared twice.
        _ = cel::extensions::two_var_comprehensions(&mut library);
        _ = cel::extensions::lists(&mut library);
        Self(library)
    }

    /// `None` if it is too long, or has syntax that only a later API server knows.
    fn parse(&self, text: &str) -> Option<(IdedExpr, SourceInfo)> {
        if text.len() > MAX_EXPRESSION_BYTES {
            return None;
        }
        let parser = self.0.parser().max_recursion_depth(MAX_DEPTH);
        parser.parse_with_source_info(text).ok()
    }
}

/// The errors from left to right, for as long as there is `room`.
fn describe(errors: Vec<TypeError>, source: &SourceInfo, room: &mut usize) -> String {
    let offset_of = |id| source.offset_for(id).map_or(0, |(start, _)| start as usize);
    let errors = errors.into_iter();
    let mut errors: Vec<_> = errors.map(|it| (offset_of(it.id), it.message)).collect();
    errors.sort_by_key(|(offset, _)| *offset);
    let mut described = Vec::new();
    for (offset, message) in errors {
        if *room == 0 {
            break;
        }
        let text = point_at(&source.source, offset, &message);
        *room = room.saturating_sub(text.len());
        described.push(text);
    }
    described.join("\n")
}

/// The message with its line and column, then that line, and a mark below the column.
fn point_at(source: &str, offset: usize, message: &str) -> String {
    let (before, after) = source.split_at_checked(offset).unwrap_or(("", source));
    let left = before.rsplit('\n').next().unwrap_or_default();
    let right = after.split('\n').next().unwrap_or_default();
    let line = before.split('\n').count();
    let column = left.chars().count().saturating_add(1);
    let heading = format!("ERROR: <input>:{line}:{column}: {message}");
    let quoted = format!("{left}{right}").replace('\t', " ");
    // Most characters outside ASCII take two columns of a terminal.
    let dot = |above: char| if above.is_ascii() { '.' } else { '\u{ff0e}' };
    let dots: String = left.chars().map(dot).collect();
    format!("{heading}\n | {quoted}\n | {dots}^")
}

#[cfg(test)]
mod tests;
