//! CEL's types, and which of them go together.

use std::fmt;
use std::rc::Rc;

#[derive(Clone)]
pub enum Type<'a> {
    /// It is known only when the expression runs, so it goes with every type.
    Dyn,
    /// It is yet to be inferred, as that of the items of `[]`.
    Free,
    /// That of a part whose error has been reported. It goes with every type, so none follows.
    Error,
    /// One without fields or parameters, such as `int` or `kubernetes.Quantity`.
    Simple(&'static str),
    /// A list, a map or an optional value, with its parameters.
    Generic(&'static str, Rc<[Type<'a>]>),
    Object(Rc<dyn Fields<'a> + 'a>),
}

/// An object's type. Two are the same if their names are.
pub trait Fields<'a> {
    fn type_name(&self) -> &str;

    /// `None` if there is no such field, and `Some(None)` if its type can't be known.
    fn field(&self, name: &str) -> Option<Option<Type<'a>>>;
}

pub const LIST: &str = "list";
pub const MAP: &str = "map";
pub const OPTIONAL: &str = "optional_type";
/// Every other simple type can be compared with null.
const NEVER_NULL: [&str; 6] = ["bool", "bytes", "double", "int", "string", "uint"];
/// The types that the tables call by the last part of their names.
const AUTHORIZATION: [&str; 5] = [
    "kubernetes.authorization.Authorizer",
    "kubernetes.authorization.Decision",
    "kubernetes.authorization.GroupCheck",
    "kubernetes.authorization.PathCheck",
    "kubernetes.authorization.ResourceCheck",
];

impl<'a> Type<'a> {
    pub const BOOL: Self = Self::Simple("bool");
    pub const INT: Self = Self::Simple("int");
    pub const STRING: Self = Self::Simple("string");
    pub const NULL: Self = Self::Simple("null");

    pub fn list(item: Self) -> Self {
        Self::Generic(LIST, [item].into())
    }

    pub fn map(key: Self, value: Self) -> Self {
        Self::Generic(MAP, [key, value].into())
    }

    pub fn optional(value: Self) -> Self {
        Self::Generic(OPTIONAL, [value].into())
    }

    /// Its name and its parameters.
    pub fn parts(&self) -> (&str, &[Self]) {
        match self {
            Self::Dyn | Self::Free => ("dyn", &[]),
            Self::Error => ("!error!", &[]),
            Self::Simple(name) => (name, &[]),
            Self::Generic(name, parameters) => (name, parameters),
            Self::Object(fields) => (fields.type_name(), &[]),
        }
    }

    /// The type of its value, if it is optional.
    pub fn optional_value(&self) -> Option<&Self> {
        match self {
            Self::Generic(OPTIONAL, parameters) => parameters.first(),
            _ => None,
        }
    }

    pub fn is_unknown(&self) -> bool {
        matches!(self, Self::Dyn | Self::Free | Self::Error)
    }

    /// The number of types that it is made of, itself included.
    pub fn size(&self) -> usize {
        let sizes = self.parts().1.iter().map(Self::size);
        sizes.fold(1, usize::saturating_add)
    }

    pub fn has_free_part(&self) -> bool {
        matches!(self, Self::Free) || self.parts().1.iter().any(Self::has_free_part)
    }

    fn is_nullable(&self) -> bool {
        match self {
            Self::Simple(name) => !NEVER_NULL.contains(name),
            Self::Generic(name, _) => *name == OPTIONAL,
            _ => true,
        }
    }

    /// Whether both have the same name, and each pair of their parameters passes.
    fn matches_by(&self, other: &Self, passes: impl Fn(&Self, &Self) -> bool) -> bool {
        let ((name, own), (other_name, others)) = (self.parts(), other.parts());
        name == other_name && own.iter().zip(others).all(|(own, its)| passes(own, its))
    }

    /// Whether a value of one type may stand where the other is expected.
    pub fn goes_with(&self, other: &Self) -> bool {
        match (self, other) {
            _ if self.is_unknown() || other.is_unknown() => true,
            (Self::Simple("null"), any) | (any, Self::Simple("null")) => any.is_nullable(),
            _ => self.matches_by(other, Self::goes_with),
        }
    }

    /// The type that covers values of both, which must go with each other.
    pub fn join(&self, other: &Self) -> Self {
        let (own, its) = (self.inferred_from(other), other.inferred_from(self));
        if own.is_as_general_as(&its) { own } else { its }
    }

    /// This type, with its free parts taken from `other`.
    pub fn inferred_from(&self, other: &Self) -> Self {
        match (self, other) {
            (Self::Free, _) => other.clone(),
            (Self::Generic(name, own), Self::Generic(other_name, others)) if name == other_name => {
                let pairs = own.iter().zip(others.iter());
                Self::Generic(
                    name,
                    pairs.map(|(own, its)| own.inferred_from(its)).collect(),
                )
            }
            _ => self.clone(),
        }
    }

    fn is_as_general_as(&self, other: &Self) -> bool {
        matches!(self, Self::Dyn | Self::Free) || self.matches_by(other, Self::is_as_general_as)
    }
}

impl PartialEq for Type<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.matches_by(other, Self::eq)
    }
}

impl fmt::Display for Type<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.parts() {
            (name, []) => out.write_str(name),
            (name, parameters) => write!(out, "{name}{}", parenthesized(parameters)),
        }
    }
}

/// Such as `(int, string)`.
pub fn parenthesized(types: &[Type]) -> String {
    let names: Vec<_> = types.iter().map(Type::to_string).collect();
    format!("({})", names.join(", "))
}

/// Reads types as the tables of this module's neighbours write them: `int, map(string, dyn)`.
/// `optional(…)` is short for `optional_type(…)`.
pub fn parse_list<'a>(text: &'static str) -> Vec<Type<'a>> {
    let mut depth = 0_i32;
    let ends_a_type = |character| {
        depth = depth.saturating_add(i32::from(character == '('));
        depth = depth.saturating_sub(i32::from(character == ')'));
        character == ',' && depth == 0
    };
    let texts = text.split(ends_a_type).map(str::trim);
    texts.filter(|it| !it.is_empty()).map(parse).collect()
}

pub fn parse<'a>(text: &'static str) -> Type<'a> {
    let generic = text.strip_suffix(')').and_then(|it| it.split_once('('));
    match generic {
        Some(("optional", inner)) => Type::optional(parse(inner)),
        Some((name, inner)) => Type::Generic(name, parse_list(inner).into()),
        None if text == "dyn" => Type::Dyn,
        None => {
            let mut long_names = AUTHORIZATION.into_iter();
            let long_name = long_names.find(|name| name.rsplit('.').next() == Some(text));
            Type::Simple(long_name.unwrap_or(text))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn types_go_together_part_by_part() {
        for (left, right, expected) in [
            ("int", "double", false),
            ("list(dyn)", "list(map(string, int))", true),
            ("map(string, int)", "map(string, bool)", false),
            ("null", "string", false),
            ("null", "list(int)", false),
            ("null", "timestamp", true),
            ("null", "optional(int)", true),
        ] {
            let (one, other) = (parse(left), parse(right));
            assert_eq!(one.goes_with(&other), expected, "{left} {right}");
            assert_eq!(other.goes_with(&one), expected, "{right} {left}");
        }
    }

    #[test]
    fn a_join_infers_what_is_free_and_keeps_what_is_dyn() {
        let numbers = parse("list(int)");
        for (other, joined) in [(Type::Free, "list(int)"), (Type::Dyn, "list(dyn)")] {
            let other = Type::list(other);
            assert_eq!(numbers.join(&other).to_string(), joined);
            assert_eq!(other.join(&numbers).to_string(), joined);
        }
    }
}
