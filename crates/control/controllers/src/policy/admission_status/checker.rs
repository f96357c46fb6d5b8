//! Finds the type errors in one expression.
//!
//! The API server has accepted the expression, so each name in it exists. One that isn't known here
//! is taken for `dyn`, which goes with everything. The messages are those that users' tools and
//! Kubernetes' conformance tests look for.

use cel::IdedExpr;
use cel::common::ast::operators::{LOGICAL_AND, LOGICAL_OR, OPT_SELECT};
use cel::common::ast::{
    CallExpr, ComprehensionExpr, EntryExpr, Expr, ListExpr, LiteralValue, MapExpr,
};

use super::environment::Environment;
use super::functions::Functions;
use super::types::{LIST, MAP, Type, parenthesized};

/// As upstream, an expression has no more errors than this.
const MAX_ERRORS: usize = 100;
/// A type with more parts is taken for `dyn`. Each `map` in a chain can double their number.
const MAX_TYPE_SIZE: usize = 64;
/// The variable in which a macro collects its result.
const ACCUMULATOR: &str = "@result";

pub struct TypeError {
    /// The ID of the part of the expression that is wrong.
    pub id: u64,
    pub message: String,
}

pub struct Outcome<'a> {
    /// `dyn` if the expression has errors, or a part whose type can't be known.
    pub result: Type<'a>,
    pub errors: Vec<TypeError>,
}

pub fn check<'a>(
    expression: &IdedExpr,
    environment: &Environment<'a>,
    functions: &Functions<'a>,
) -> Outcome<'a> {
    let mut checker = Checker {
        environment,
        functions,
        locals: Vec::new(),
        errors: Vec::new(),
        mixed_literals: Vec::new(),
        has_guessed: false,
    };
    let found = checker.type_of(expression);
    let mut errors = checker.errors;
    if errors.is_empty() && !checker.has_guessed {
        errors = checker.mixed_literals;
        errors.truncate(MAX_ERRORS);
    }
    let is_certain = errors.is_empty() && !checker.has_guessed;
    let result = if is_certain { found } else { Type::Dyn };
    Outcome { result, errors }
}

struct Checker<'c, 'a> {
    environment: &'c Environment<'a>,
    functions: &'c Functions<'a>,
    /// The variables of the enclosing macros, such as `all`. The innermost is last.
    locals: Vec<(&'c str, Type<'a>)>,
    errors: Vec<TypeError>,
    /// Lists and maps whose items differ in type. They count only if nothing else is wrong.
    mixed_literals: Vec<TypeError>,
    /// Whether something was taken for `dyn` because its type can't be known.
    has_guessed: bool,
}

fn mismatch(expected: &Type, found: &Type) -> String {
    format!("expected type '{expected}' but found '{found}'")
}

impl<'c, 'a> Checker<'c, 'a> {
    fn fail(&mut self, id: u64, message: String) -> Type<'a> {
        if self.errors.len() < MAX_ERRORS {
            self.errors.push(TypeError { id, message });
        }
        Type::Error
    }

    fn or_guess(&mut self, known: Option<Type<'a>>) -> Type<'a> {
        self.has_guessed |= known.is_none();
        known.unwrap_or(Type::Dyn)
    }

    fn type_of(&mut self, expression: &'c IdedExpr) -> Type<'a> {
        let id = expression.id;
        let found = match &expression.expr {
            Expr::Literal(literal) => of_literal(literal),
            Expr::Ident(name) => {
                let found = self.local(name).or_else(|| self.environment.type_of(name));
                self.or_guess(found)
            }
            Expr::Select(select) => {
                let found = self.select(id, &select.operand, &select.field);
                if select.test { Type::BOOL } else { found }
            }
            Expr::Call(call) => self.call(id, call),
            Expr::List(list) => self.list(list),
            Expr::Map(map) => self.map(map),
            Expr::Comprehension(comprehension) => self.comprehension(comprehension),
            Expr::Struct(_) | Expr::Unspecified => self.or_guess(None),
        };
        self.or_guess((found.size() <= MAX_TYPE_SIZE).then_some(found))
    }

    fn local(&self, name: &str) -> Option<Type<'a>> {
        let (_, found) = self.locals.iter().rfind(|(local, _)| *local == name)?;
        Some(found.clone())
    }

    fn select(&mut self, id: u64, operand: &'c IdedExpr, field: &str) -> Type<'a> {
        match &operand.expr {
            Expr::Ident(name) if self.local(name).is_some() => {}
            Expr::Ident(name) if name == "variables" => return self.environment.variable(field),
            Expr::Ident(name) if name == "authorizer" => return self.or_guess(None),
            _ => {}
        }
        let operand = self.type_of(operand);
        match operand.optional_value() {
            Some(value) => Type::optional(self.field_of(id, value, field)),
            None => self.field_of(id, &operand, field),
        }
    }

    fn field_of(&mut self, id: u64, operand: &Type<'a>, field: &str) -> Type<'a> {
        match operand {
            Type::Generic(MAP, parameters) => self.or_guess(parameters.last().cloned()),
            Type::Object(fields) => match fields.field(field) {
                Some(found) => self.or_guess(found),
                None => self.fail(id, format!("undefined field '{field}'")),
            },
            Type::Dyn | Type::Free | Type::Error => Type::Dyn,
            other => {
                self.fail(
                    id,
                    format!("type '{other}' does not support field selection"),
                );
                Type::Dyn
            }
        }
    }

    fn call(&mut self, id: u64, call: &'c CallExpr) -> Type<'a> {
        let name = call.func_name.as_str();
        if let (OPT_SELECT, [operand, field]) = (name, &call.args[..])
            && let Expr::Literal(LiteralValue::String(field)) = &field.expr
        {
            let found = self.select(id, operand, field.inner());
            return match found.optional_value() {
                Some(_) => found,
                None => Type::optional(found),
            };
        }
        let mixed_before = self.mixed_literals.len();
        let arguments: Vec<_> = call.args.iter().map(|it| self.type_of(it)).collect();
        let Some(target) = &call.target else {
            return match name {
                LOGICAL_AND | LOGICAL_OR => self.logical(call, &arguments),
                _ => {
                    let result = self.resolve(id, name, &arguments);
                    self.infer_accumulator(call, &result);
                    result
                }
            };
        };
        // `sets.contains(…)` looks like a call on a variable.
        if let Expr::Ident(namespace) = &target.expr
            && let qualified = format!("{namespace}.{name}")
            && self.functions.has(&qualified)
        {
            return self.resolve(id, &qualified, &arguments);
        }
        let arguments = [vec![self.type_of(target)], arguments].concat();
        // The values to format are the one list that may be of mixed types.
        if name == "format" {
            self.mixed_literals.truncate(mixed_before);
        }
        self.resolve(id, &format!(".{name}"), &arguments)
    }

    /// An accumulator starts as `[]` or `{}`, and gets its type from the call that adds to it.
    fn infer_accumulator(&mut self, call: &CallExpr, result: &Type<'a>) {
        if let Some(Expr::Ident(name)) = call.args.first().map(|first| &first.expr)
            && name == ACCUMULATOR
            && let Some((_, known)) = self.locals.iter_mut().rfind(|(local, _)| local == name)
        {
            *known = known.inferred_from(result);
        }
    }

    fn logical(&mut self, call: &CallExpr, operands: &[Type<'a>]) -> Type<'a> {
        let mut result = Type::BOOL;
        for (operand, found) in call.args.iter().zip(operands) {
            if !found.goes_with(&Type::BOOL) {
                result = self.fail(operand.id, mismatch(&Type::BOOL, found));
            }
        }
        result
    }

    /// `name` starts with a dot if the function is called on the first argument.
    fn resolve(&mut self, id: u64, name: &str, arguments: &[Type<'a>]) -> Type<'a> {
        if !self.functions.has(name) {
            return self.or_guess(None);
        }
        if let Some(result) = self.functions.result_of(name, arguments) {
            return result;
        }
        let (name, signature) = match (name.strip_prefix('.'), arguments) {
            (Some(name), [target, rest @ ..]) => {
                (name, format!("{target}.{}", parenthesized(rest)))
            }
            _ => (name, parenthesized(arguments)),
        };
        let message = format!("found no matching overload for '{name}' applied to '{signature}'");
        self.fail(id, message)
    }

    fn list(&mut self, list: &'c ListExpr) -> Type<'a> {
        let is_optional = |index| list.optional_indices.binary_search(&index).is_ok();
        let items = list.elements.iter().enumerate();
        Type::list(self.common_type(items.map(|(index, item)| (item, is_optional(index)))))
    }

    fn map(&mut self, map: &'c MapExpr) -> Type<'a> {
        let entries = map.entries.iter().filter_map(|entry| match &entry.expr {
            EntryExpr::MapEntry(entry) => Some(entry),
            EntryExpr::StructField(_) => None,
        });
        let keys = self.common_type(entries.clone().map(|entry| (&entry.key, false)));
        let values = self.common_type(entries.map(|entry| (&entry.value, entry.optional)));
        Type::map(keys, values)
    }

    /// The type of a literal's items. Each comes with whether it is marked optional by a `?`.
    fn common_type(&mut self, items: impl Iterator<Item = (&'c IdedExpr, bool)>) -> Type<'a> {
        let mut common = Type::Free;
        let mut first = None;
        let mut mixed = None;
        for (item, is_optional) in items {
            let mut found = self.type_of(item);
            if is_optional && let Some(value) = found.optional_value() {
                found = value.clone();
            } else if is_optional && !found.is_unknown() {
                let expected = Type::optional(found.clone());
                self.fail(item.id, mismatch(&expected, &found));
            }
            let first = first.get_or_insert_with(|| found.clone());
            if *first != found && !first.has_free_part() && !found.has_free_part() {
                mixed.get_or_insert_with(|| TypeError {
                    id: item.id,
                    message: mismatch(first, &found),
                });
            }
            common = if common.goes_with(&found) {
                common.join(&found)
            } else {
                Type::Dyn
            };
        }
        self.mixed_literals.extend(mixed);
        common
    }

    /// Macros such as `all` and `map` expand to this loop, which folds a range into an accumulator.
    fn comprehension(&mut self, fold: &'c ComprehensionExpr) -> Type<'a> {
        let range = self.type_of(&fold.iter_range);
        let initial = self.type_of(&fold.accu_init);
        let (first, second) = match (range.parts(), &fold.iter_var2) {
            ((LIST, [item]), None) => (item.clone(), Type::Dyn),
            ((LIST, [item]), Some(_)) => (Type::INT, item.clone()),
            ((MAP, [key, value]), _) => (key.clone(), value.clone()),
            _ if range.is_unknown() => (Type::Dyn, Type::Dyn),
            _ => {
                let message = format!(
                    "expression of type '{range}' cannot be range of a comprehension (must be \
                     list, map, or dynamic)"
                );
                (self.fail(fold.iter_range.id, message), Type::Error)
            }
        };
        let outside = self.locals.len();
        self.locals.push((&fold.accu_var, initial));
        let outside_the_loop = self.locals.len();
        self.locals.push((&fold.iter_var, first));
        let second = fold.iter_var2.as_deref().map(|name| (name, second));
        self.locals.extend(second);
        self.type_of(&fold.loop_step);
        self.locals.truncate(outside_the_loop);
        let result = self.type_of(&fold.result);
        self.locals.truncate(outside);
        result
    }
}

fn of_literal<'a>(literal: &LiteralValue) -> Type<'a> {
    match literal {
        LiteralValue::Boolean(_) => Type::BOOL,
        LiteralValue::Bytes(_) => Type::Simple("bytes"),
        LiteralValue::Double(_) => Type::Simple("double"),
        LiteralValue::Int(_) => Type::INT,
        LiteralValue::Null => Type::NULL,
        LiteralValue::String(_) => Type::STRING,
        LiteralValue::UInt(_) => Type::Simple("uint"),
    }
}
