//! The signatures of CEL's functions and operators, and of those that Kubernetes 1.34 adds.

use std::collections::{BTreeMap, HashMap};

use super::types::{Type, parse, parse_list};

/// Each line has the names of some functions, a colon, and signatures with `|` between them. A name
/// that starts with a dot is called on its first argument.
///
/// `A` and `B` stand for any type. A signature with `ORD` holds for each of [`ORDERED`], and one
/// with `NUM` for each of [`NUMBERS`].
const SIGNATURES: &str = "
    _?_:_ : bool, A, A -> A
    !_ @not_strictly_false : bool -> bool
    _==_ _!=_ : A, A -> bool
    _<_ _<=_ _>_ _>=_ : ORD, ORD -> bool | NUM, int -> bool | NUM, uint -> bool
    _<_ _<=_ _>_ _>=_ : NUM, double -> bool
    _+_ _-_ _*_ _/_ : NUM, NUM -> NUM
    _+_ _-_ : duration, duration -> duration | timestamp, duration -> timestamp
    _+_ : string, string -> string | bytes, bytes -> bytes | list(A), list(A) -> list(A)
    _+_ : duration, timestamp -> timestamp
    _-_ : timestamp, timestamp -> duration
    _%_ : int, int -> int | uint, uint -> uint
    -_ : int -> int | double -> double
    _[_] : list(A), int -> A | map(A, B), A -> B
    _[_] _[?_] : optional(list(A)), int -> optional(A) | optional(map(A, B)), A -> optional(B)
    _[?_] : list(A), int -> optional(A) | map(A, B), A -> optional(B)
    @in : A, list(A) -> bool | A, map(A, B) -> bool
    size .size : string -> int | bytes -> int | list(A) -> int | map(A, B) -> int

    dyn : A -> dyn
    bool : bool -> bool | string -> bool
    bytes : bytes -> bytes | string -> bytes
    double : NUM -> double | string -> double
    int : NUM -> int | string -> int | duration -> int | timestamp -> int
    uint : NUM -> uint | string -> uint
    string : ORD -> string | net.IP -> string | net.CIDR -> string
    duration : duration -> duration | string -> duration | int -> duration
    timestamp : timestamp -> timestamp | string -> timestamp | int -> timestamp
    .getFullYear .getMonth .getDayOfYear .getDayOfMonth .getDate .getDayOfWeek : timestamp -> int
    .getFullYear .getMonth .getDayOfYear .getDayOfMonth .getDate : timestamp, string -> int
    .getDayOfWeek .getHours .getMinutes .getSeconds .getMilliseconds : timestamp, string -> int
    .getHours .getMinutes .getSeconds .getMilliseconds : timestamp -> int | duration -> int

    .contains .startsWith .endsWith .matches matches : string, string -> bool
    .lowerAscii .upperAscii .trim strings.quote : string -> string
    .charAt .substring : string, int -> string
    .substring : string, int, int -> string
    .indexOf .lastIndexOf : string, string -> int | string, string, int -> int | list(A), A -> int
    .replace : string, string, string -> string | string, string, string, int -> string
    .split .findAll : string, string -> list(string) | string, string, int -> list(string)
    .find : string, string -> string
    .format : string, list(dyn) -> string
    .join : list(string) -> string | list(string), string -> string

    .isSorted : list(ORD) -> bool
    .min .max : list(ORD) -> ORD
    .sum : list(NUM) -> NUM | list(duration) -> duration
    .sort : list(ORD) -> list(ORD)
    .@sortByAssociatedKeys : list(A), list(ORD) -> list(A)
    .reverse .distinct : list(A) -> list(A)
    .slice : list(A), int, int -> list(A)
    .flatten : list(list(A)) -> list(A) | list(dyn), int -> list(dyn)
    lists.range : int -> list(int)
    sets.contains sets.equivalent sets.intersects : list(A), list(A) -> bool
    cel.@mapInsert : map(A, B), A, B -> map(A, B) | map(A, B), map(A, B) -> map(A, B)

    optional.of optional.ofNonZeroValue : A -> optional(A)
    optional.none : -> optional(A)
    optional.unwrap .unwrapOpt : list(optional(A)) -> list(A)
    .value : optional(A) -> A
    .hasValue : optional(A) -> bool
    .or : optional(A), optional(A) -> optional(A)
    .orValue : optional(A), A -> A
    .first .last : list(A) -> optional(A)

    isURL isIP isCIDR isQuantity isSemver ip.isCanonical : string -> bool
    url : string -> kubernetes.URL
    .getScheme .getHost .getHostname .getPort .getEscapedPath : kubernetes.URL -> string
    .getQuery : kubernetes.URL -> map(string, list(string))
    ip : string -> net.IP
    .family : net.IP -> int
    .isUnspecified .isLoopback .isGlobalUnicast : net.IP -> bool
    .isLinkLocalMulticast .isLinkLocalUnicast : net.IP -> bool
    cidr : string -> net.CIDR
    .containsIP : net.CIDR, string -> bool | net.CIDR, net.IP -> bool
    .containsCIDR : net.CIDR, string -> bool | net.CIDR, net.CIDR -> bool
    .ip : net.CIDR -> net.IP
    .masked : net.CIDR -> net.CIDR
    .prefixLength : net.CIDR -> int

    quantity : string -> kubernetes.Quantity
    sign .asInteger : kubernetes.Quantity -> int
    .isInteger : kubernetes.Quantity -> bool
    .asApproximateFloat : kubernetes.Quantity -> double
    .add .sub : kubernetes.Quantity, kubernetes.Quantity -> kubernetes.Quantity
    .add .sub : kubernetes.Quantity, int -> kubernetes.Quantity
    .isGreaterThan .isLessThan : kubernetes.Quantity, kubernetes.Quantity -> bool
    .compareTo : kubernetes.Quantity, kubernetes.Quantity -> int
    semver : string -> kubernetes.Semver | string, bool -> kubernetes.Semver
    isSemver : string, bool -> bool
    .major .minor .patch : kubernetes.Semver -> int
    .isGreaterThan .isLessThan : kubernetes.Semver, kubernetes.Semver -> bool
    .compareTo : kubernetes.Semver, kubernetes.Semver -> int

    format.named : string -> optional(kubernetes.NamedFormat)
    format.dns1123Label format.dns1123Subdomain format.dns1035Label : -> kubernetes.NamedFormat
    format.dns1123LabelPrefix format.dns1123SubdomainPrefix : -> kubernetes.NamedFormat
    format.dns1035LabelPrefix format.qualifiedName format.labelValue : -> kubernetes.NamedFormat
    format.uri format.uuid format.byte format.date format.datetime : -> kubernetes.NamedFormat
    .validate : kubernetes.NamedFormat, string -> optional(list(string))

    .serviceAccount : Authorizer, string, string -> Authorizer
    .path : Authorizer, string -> PathCheck
    .group : Authorizer, string -> GroupCheck
    .resource : GroupCheck, string -> ResourceCheck
    .subresource .namespace .name : ResourceCheck, string -> ResourceCheck
    .fieldSelector .labelSelector : ResourceCheck, string -> ResourceCheck
    .check : PathCheck, string -> Decision | ResourceCheck, string -> Decision
    .allowed .errored : Decision -> bool
    .reason .error : Decision -> string
";

const NUMBERS: &[&str] = &["int", "uint", "double"];
const ORDERED: &[&str] = &[
    "int",
    "uint",
    "double",
    "bool",
    "string",
    "bytes",
    "duration",
    "timestamp",
];

/// What the placeholders of a signature stand for in one call.
type Bindings<'a> = BTreeMap<&'static str, Type<'a>>;

struct Signature<'a> {
    parameters: Vec<Type<'a>>,
    result: Type<'a>,
}

/// The signatures of each function, by its name as in [`SIGNATURES`].
pub struct Functions<'a>(HashMap<&'static str, Vec<Signature<'a>>>);

impl<'a> Functions<'a> {
    pub fn new() -> Self {
        let mut functions: HashMap<_, Vec<_>> = HashMap::new();
        for (names, signatures) in SIGNATURES.lines().filter_map(|it| it.split_once(" : ")) {
            for name in names.split_whitespace() {
                let all = signatures.split('|').flat_map(Signature::parse);
                functions.entry(name).or_default().extend(all);
            }
        }
        Self(functions)
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    /// The type of a call's result, or `None` if no signature takes these arguments.
    pub fn result_of(&self, name: &str, arguments: &[Type<'a>]) -> Option<Type<'a>> {
        let results = self
            .0
            .get(name)?
            .iter()
            .filter_map(|it| it.apply(arguments));
        results.reduce(|one, other| {
            let is_certain = one == other && !one.has_free_part();
            if is_certain { one } else { Type::Dyn }
        })
    }
}

impl<'a> Signature<'a> {
    /// The signatures that one entry of the table stands for.
    fn parse(text: &'static str) -> Vec<Self> {
        let (parameters, result) = text.split_once("->").unwrap_or_default();
        let (family, members) = match text {
            _ if text.contains("ORD") => ("ORD", ORDERED),
            _ if text.contains("NUM") => ("NUM", NUMBERS),
            _ => ("", &[""][..]),
        };
        let for_member = |member: &&'static str| {
            let replace = |name| (name == family).then_some(Type::Simple(member));
            let parameters = parse_list(parameters).into_iter();
            Self {
                parameters: parameters.map(|it| substitute(&it, &replace)).collect(),
                result: substitute(&parse(result.trim()), &replace),
            }
        };
        members.iter().map(for_member).collect()
    }

    fn apply(&self, arguments: &[Type<'a>]) -> Option<Type<'a>> {
        let mut bindings = Bindings::new();
        let mut pairs = self.parameters.iter().zip(arguments);
        let fits = self.parameters.len() == arguments.len()
            && pairs.all(|(parameter, argument)| bind(parameter, argument, &mut bindings));
        let bound = |name| is_placeholder(name).then(|| bound_to(name, &bindings));
        fits.then(|| substitute(&self.result, &bound))
    }
}

fn is_placeholder(name: &str) -> bool {
    matches!(name, "A" | "B")
}

fn bound_to<'a>(placeholder: &str, bindings: &Bindings<'a>) -> Type<'a> {
    bindings.get(placeholder).cloned().unwrap_or(Type::Free)
}

/// Whether the argument fits the parameter. If so, `bindings` learns from it.
fn bind<'a>(parameter: &Type<'a>, argument: &Type<'a>, bindings: &mut Bindings<'a>) -> bool {
    match (parameter, argument) {
        (Type::Simple(name), _) if is_placeholder(name) => {
            let bound = bound_to(name, bindings);
            bindings.insert(name, argument.join(&bound));
            argument.goes_with(&bound)
        }
        (Type::Generic(name, parameters), Type::Generic(its_name, arguments)) => {
            let mut pairs = parameters.iter().zip(arguments.iter());
            name == its_name && pairs.all(|(inner, argument)| bind(inner, argument, bindings))
        }
        _ => parameter.goes_with(argument),
    }
}

fn substitute<'a>(
    pattern: &Type<'a>,
    replace: &impl Fn(&'static str) -> Option<Type<'a>>,
) -> Type<'a> {
    match pattern {
        Type::Simple(name) => replace(name).unwrap_or(Type::Simple(name)),
        Type::Generic(name, parameters) => {
            let parameters = parameters.iter().map(|it| substitute(it, replace));
            Type::Generic(name, parameters.collect())
        }
        other => other.clone(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_line_of_the_table_has_names_and_whole_signatures() {
        for line in SIGNATURES.lines().filter(|line| !line.is_empty()) {
            let (_, signatures) = line.split_once(" : ").expect(line);
            assert!(signatures.split('|').all(|it| it.contains("-> ")), "{line}");
        }
    }

    #[test]
    fn a_result_is_known_if_all_signatures_that_fit_agree() {
        let functions = Functions::new();
        for (name, arguments, expected) in [
            ("_+_", "int, dyn", Some("int")),
            ("_+_", "dyn, dyn", Some("dyn")),
            ("_+_", "int, double", None),
            ("_<_", "int, double", Some("bool")),
            ("_[_]", "map(string, list(int)), string", Some("list(int)")),
            ("_[_]", "map(string, int), int", None),
            ("_?_:_", "bool, int, dyn", Some("dyn")),
            (".max", "list(string)", Some("string")),
            (".sum", "list(string)", None),
            (".orValue", "optional(int), string", None),
        ] {
            let result = functions.result_of(name, &parse_list(arguments));
            let result = result.map(|it| it.to_string());
            assert_eq!(result.as_deref(), expected, "{name} {arguments}");
        }
    }
}
