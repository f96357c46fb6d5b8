//! The views of what the resource, custom and external metrics APIs answer.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::api::resource::Quantity as QuantityText;
use plimsoll_model::Quantity;
use serde::{Deserialize, Deserializer, Serialize};

use super::{Time, view};

view! {
    pub struct PodMetricsList {
        pub items: Vec<PodMetrics>,
    }

    pub struct PodMetrics {
        pub metadata: Named,
        /// The end of the window in which the usage was measured.
        pub timestamp: Option<Time>,
        pub window: String,
        pub containers: Vec<ContainerMetrics>,
    }

    pub struct ContainerMetrics {
        pub name: String,
        pub usage: BTreeMap<String, MetricQuantity>,
    }

    /// The values of a custom or an external metric.
    pub struct MetricValueList {
        pub items: Vec<MetricValue>,
    }

    pub struct MetricValue {
        /// An external metric has none.
        pub described_object: Named,
        pub value: MetricQuantity,
    }

    pub struct Named {
        pub name: String,
    }
}

/// A metric's value or target. Unlike a plain [`Quantity`] it is never refused: one that is too
/// large reads as the largest, and a malformed one as zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct MetricQuantity(Quantity);

impl MetricQuantity {
    pub fn from_milli(milli: i64) -> Self {
        Self(Quantity::from_milli(milli))
    }

    pub fn milli(self) -> i64 {
        self.0.milli()
    }
}

impl<'de> Deserialize<'de> for MetricQuantity {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(untagged)]
        enum Written {
            Text(String),
            Number(serde_json::Number),
        }
        let text = match Written::deserialize(deserializer)? {
            Written::Text(text) => text,
            Written::Number(number) => number.to_string(),
        };
        Ok(Self(Quantity::of(&QuantityText(text))))
    }
}
