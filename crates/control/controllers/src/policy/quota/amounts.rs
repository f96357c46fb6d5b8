//! Amounts by name, exact to a thousandth, as the API server counts them when it admits an object.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::api::resource::Quantity as Text;
use plimsoll_model::Quantity;
use plimsoll_model::requests::ResourceList;

use crate::views::StringMap;

/// The amount under a name in a resource list, which is zero if the name is absent.
pub fn quantity(list: &StringMap, name: &str) -> Quantity {
    Quantity::of(&Text(list.get(name).cloned().unwrap_or_default()))
}

/// A name that is absent has the amount zero.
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
        for (name, amount) in more.iter() {
            self.add(name, amount);
        }
    }

    /// Raises the amount to at least `floor`.
    pub fn raise(&mut self, name: &str, floor: Quantity) {
        self.set(name, self.get(name).max(floor));
    }

    pub fn raise_all(&mut self, floors: &Self) {
        for (name, floor) in floors.iter() {
            self.raise(name, floor);
        }
    }
}

impl std::iter::Sum for Amounts {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        let mut total = Self::default();
        for part in parts {
            total.add_all(&part);
        }
        total
    }
}
