//! The variables that a policy's expressions may use, with their types.

use std::collections::HashMap;
use std::rc::Rc;

use super::types::{Fields, LIST, MAP, Type, parse};

/// The types of `request` and `namespaceObject`, which have no OpenAPI schema. A line has a type's
/// name, a colon, and its fields with `|` between them. Fields of one type stand together.
const OBJECTS: &str = "
    AdmissionRequest: kind requestKind = GroupVersionKind | userInfo = UserInfo | dryRun = bool
    AdmissionRequest: resource requestResource = GroupVersionResource | options = dyn
    AdmissionRequest: subResource requestSubResource name namespace operation = string
    GroupVersionKind: group version kind = string
    GroupVersionResource: group version resource = string
    UserInfo: username uid = string | groups = list(string) | extra = map(string, list(string))
    Namespace: metadata = NamespaceMetadata | spec = NamespaceSpec | status = NamespaceStatus
    NamespaceMetadata: name generateName namespace UID resourceVersion = string
    NamespaceMetadata: labels annotations = map(string, string) | finalizers = list(string)
    NamespaceMetadata: creationTimestamp deletionTimestamp = timestamp
    NamespaceMetadata: generation deletionGracePeriodSeconds = int
    NamespaceSpec: finalizers = list(string)
    NamespaceStatus: phase = string | conditions = list(NamespaceCondition)
    NamespaceCondition: type status reason message = string | lastTransitionTime = timestamp
";

/// The variables for one of the kinds that a policy matches.
pub struct Environment<'a> {
    object: Type<'a>,
    params: Option<Type<'a>>,
    /// Those of `spec.variables` that have been checked.
    variables: HashMap<&'a str, Type<'a>>,
}

impl<'a> Environment<'a> {
    pub fn new(object: Type<'a>, params: Option<Type<'a>>) -> Self {
        Self {
            object,
            params,
            variables: HashMap::new(),
        }
    }

    /// `None` if the type can't be known.
    pub fn type_of(&self, name: &str) -> Option<Type<'a>> {
        match name {
            "object" | "oldObject" => Some(self.object.clone()),
            "params" => self.params.clone(),
            "request" => Some(with_objects(Type::Simple("AdmissionRequest"))),
            "namespaceObject" => Some(with_objects(Type::Simple("Namespace"))),
            "authorizer" => Some(parse("Authorizer")),
            _ => None,
        }
    }

    /// The type of `variables.NAME`.
    pub fn variable(&self, name: &str) -> Type<'a> {
        self.variables.get(name).cloned().unwrap_or(Type::Dyn)
    }

    pub fn add_variable(&mut self, name: &'a str, found: &Type<'a>) {
        self.variables.insert(name, of_variable(found));
    }
}

/// As upstream, a variable keeps the type of scalars, lists and maps only.
fn of_variable<'a>(found: &Type<'a>) -> Type<'a> {
    let scalars = "bool bytes double duration int null string timestamp uint";
    match found {
        Type::Simple(name) if scalars.split(' ').any(|it| it == *name) => found.clone(),
        Type::Generic(name @ (LIST | MAP), parameters) => {
            Type::Generic(name, parameters.iter().map(of_variable).collect())
        }
        _ => Type::Dyn,
    }
}

/// The fields of a type in [`OBJECTS`]: some names, and the type that they share.
fn fields_of(object: &str) -> impl Iterator<Item = (&'static str, &'static str)> {
    let lines = OBJECTS.lines().filter_map(|it| it.trim().split_once(':'));
    lines
        .filter(move |(name, _)| *name == object)
        .flat_map(|(_, fields)| fields.split('|'))
        .filter_map(|fields| fields.split_once('='))
}

/// Replaces each name from [`OBJECTS`] by that object's type.
fn with_objects(parsed: Type) -> Type {
    match parsed {
        Type::Simple(name) if fields_of(name).next().is_some() => Type::Object(Rc::new(Listed {
            name,
            qualified_name: format!("kubernetes.{name}"),
        })),
        Type::Generic(name, parameters) => {
            Type::Generic(name, parameters.iter().cloned().map(with_objects).collect())
        }
        other => other,
    }
}

struct Listed {
    name: &'static str,
    qualified_name: String,
}

impl<'a> Fields<'a> for Listed {
    fn type_name(&self) -> &str {
        &self.qualified_name
    }

    /// The API server refuses a policy that names a field which these types lack. So one that is
    /// missing here is of a later version.
    fn field(&self, name: &str) -> Option<Option<Type<'a>>> {
        let found = fields_of(self.name).find(|(names, _)| names.split(' ').any(|it| it == name));
        Some(found.map(|(_, text)| with_objects(parse(text.trim()))))
    }
}
