//! The conditions in an object's status.

use serde::{Deserialize, Serialize};

use super::Time;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum ConditionStatus {
    True,
    False,
    Unknown,
    /// Any other text. The API server doesn't check this field for most kinds.
    #[default]
    #[serde(other)]
    Invalid,
}

impl From<bool> for ConditionStatus {
    fn from(holds: bool) -> Self {
        if holds { Self::True } else { Self::False }
    }
}

/// A condition of any kind of object. Set an optional field only for a kind that has it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Condition {
    pub r#type: String,
    pub status: ConditionStatus,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub reason: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub message: String,
    pub last_transition_time: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_update_time: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_probe_time: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_heartbeat_time: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
}

impl Condition {
    pub fn new(
        r#type: &str,
        status: impl Into<ConditionStatus>,
        reason: &str,
        message: impl Into<String>,
    ) -> Self {
        Self {
            r#type: r#type.into(),
            status: status.into(),
            reason: reason.into(),
            message: message.into(),
            ..Self::default()
        }
    }

    /// The condition that tells why a pod of this generation is about to be deleted.
    pub fn disruption_target(reason: &str, message: &str, generation: i64, now: Time) -> Self {
        Self {
            last_transition_time: Some(now),
            observed_generation: Some(generation),
            ..Self::new("DisruptionTarget", true, reason, message)
        }
    }
}

/// The list `status.conditions`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Conditions(Vec<Condition>);

impl Conditions {
    pub fn get(&self, r#type: &str) -> Option<&Condition> {
        self.0.iter().find(|condition| condition.r#type == r#type)
    }

    pub fn status(&self, r#type: &str) -> Option<ConditionStatus> {
        self.get(r#type).map(|condition| condition.status)
    }

    pub fn is_true(&self, r#type: &str) -> bool {
        self.status(r#type) == Some(ConditionStatus::True)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Condition> {
        self.0.iter()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Gives the condition of `new`'s type the status, reason and message of `new`, and returns it.
    /// Its `lastTransitionTime` becomes `now` only if its status changes.
    pub fn set(&mut self, new: Condition, now: Time) -> &mut Condition {
        let known = self.0.iter().position(|old| old.r#type == new.r#type);
        let index = known.unwrap_or(self.0.len());
        if known.is_none() {
            self.0.push(Condition::default());
        }
        let condition = &mut self.0[index];
        if condition.status != new.status {
            condition.status = new.status;
            condition.last_transition_time = Some(now);
        }
        condition.r#type = new.r#type;
        condition.reason = new.reason;
        condition.message = new.message;
        condition
    }

    pub fn remove(&mut self, r#type: &str) {
        self.0.retain(|condition| condition.r#type != r#type);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_transition_time_moves_only_with_the_status() {
        let mut conditions = Conditions::default();
        let mut set = |holds: bool, reason, now| {
            let now = Time::from_unix_seconds(now);
            let condition = conditions.set(Condition::new("Ready", holds, reason, ""), now);
            condition.last_transition_time.unwrap().unix_seconds()
        };
        assert_eq!(set(true, "First", 1), 1);
        assert_eq!(set(true, "Second", 2), 1);
        assert_eq!(set(false, "Third", 3), 3);
        assert_eq!(conditions.iter().count(), 1);
    }
}
