//! The views of what the resource, custom and external metrics APIs answer.

use std::collections::BTreeMap;

use plimsoll_model::Quantity;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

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

/// A metric's value or target. One that is too large reads as the largest. A malformed one is
/// refused, since to read it as zero would scale a workload down.
#[derive(Clone, Copy, Debug, Default)]
pub struct MetricQuantity {
    milli: i64,
    /// Only memory is written with binary suffixes: 2048 requests aren't `2Ki`.
    is_memory: bool,
}

impl MetricQuantity {
    pub fn from_milli(milli: i64) -> Self {
        Self {
            milli,
            is_memory: false,
        }
    }

    pub fn as_memory(self) -> Self {
        Self {
            is_memory: true,
            ..self
        }
    }

    pub fn milli(self) -> i64 {
        self.milli
    }
}

impl PartialEq for MetricQuantity {
    fn eq(&self, other: &Self) -> bool {
        self.milli == other.milli
    }
}

/// The API server shortens what is written, with suffixes of the same family.
impl Serialize for MetricQuantity {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        const KIBI: i64 = 1024 * 1000;
        if self.is_memory && self.milli % KIBI == 0 {
            serializer.collect_str(&format_args!("{}Ki", self.milli / KIBI))
        } else {
            serializer.collect_str(&format_args!("{}m", self.milli))
        }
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
        let quantity = Quantity::parse_any_length(&text).map_err(D::Error::custom)?;
        Ok(Self::from_milli(quantity.milli()))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_value_that_is_no_quantity_is_refused() {
        let read = |value| MetricValue::deserialize(json!({"value": value})).ok();
        let milli = |value| read(value).map(|metric| metric.value.milli());
        assert_eq!(milli(json!("250m")), Some(250));
        assert_eq!(milli(json!(1.5)), Some(1500));
        assert_eq!(milli(json!("9".repeat(100))), Some(i64::MAX));
        assert_eq!(milli(json!("NaN")), None);
        assert_eq!(milli(json!("")), None);
    }
}
