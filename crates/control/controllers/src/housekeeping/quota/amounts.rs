//! Amounts by name, exact to a thousandth, as the API server counts them when it admits an object.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::api::resource::Quantity as Text;
use plimsoll_model::Quantity;
use plimsoll_model::requests::ResourceList;

use crate::engine::{Json, Value};

/// Zero if the field is absent.
pub fn quantity(field: &Value) -> Quantity {
    Quantity::of(&Text(field.text().into()))
}

/// What is absent is zero.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Amounts(BTreeMap<String, Quantity>);

impl Amounts {
    pub fn of(list: Option<&ResourceList>) -> Self {
        Self(
            list.into_iter()
                .flatten()
                .map(|(name, text)| (name.clone(), Quantity::of(text)))
                .collect(),
        )
    }

    pub fn get(&self, name: &str) -> Quantity {
        self.0.get(name).copied().unwrap_or_default()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, Quantity)> {
        self.0.iter().map(|(name, amount)| (name.as_str(), *amount))
    }

    pub fn set(&mut self, name: &str, amount: Quantity) {
        self.0.insert(name.into(), amount);
    }

    pub fn add(&mut self, name: &str, more: Quantity) {
        self.set(name, self.get(name).saturating_add(more));
    }

    pub fn count(&mut self, name: &str, more: usize) {
        self.add(
            name,
            Quantity::from_value(more.try_into().unwrap_or(i64::MAX)),
        );
    }

    pub fn add_all(&mut self, more: &Self) {
        more.iter()
            .for_each(|(name, amount)| self.add(name, amount));
    }

    /// Raises the amount to at least `floor`.
    pub fn raise(&mut self, name: &str, floor: Quantity) {
        self.set(name, self.get(name).max(floor));
    }

    pub fn raise_all(&mut self, floors: &Self) {
        floors
            .iter()
            .for_each(|(name, floor)| self.raise(name, floor));
    }
}
