//! The view of a ValidatingAdmissionPolicy.

use super::{kind, view};

kind!(Policy: admissionregistration::v1::ValidatingAdmissionPolicy);

view! {
    pub struct Policy {
        pub spec: PolicySpec,
        pub status: PolicyStatus,
    }

    pub struct PolicySpec {
        pub param_kind: Option<ParamKind>,
        pub match_constraints: MatchResources,
        pub variables: Vec<Variable>,
        pub validations: Vec<Validation>,
    }

    pub struct ParamKind {
        pub api_version: String,
        pub kind: String,
    }

    pub struct MatchResources {
        pub resource_rules: Vec<ResourceRule>,
    }

    pub struct ResourceRule {
        pub api_groups: Vec<String>,
        pub api_versions: Vec<String>,
        pub resources: Vec<String>,
    }

    pub struct Variable {
        pub name: String,
        pub expression: String,
    }

    pub struct Validation {
        pub expression: String,
        pub message_expression: String,
    }

    pub struct PolicyStatus {
        pub observed_generation: i64,
        /// It is there, if only empty, once the policy has been checked.
        pub type_checking: Option<TypeChecking>,
    }

    pub struct TypeChecking {
        pub expression_warnings: Vec<ExpressionWarning>,
    }

    pub struct ExpressionWarning {
        pub field_ref: String,
        pub warning: String,
    }
}
