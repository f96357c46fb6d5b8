//! Which pod goes first, in upstream's order.

use std::cmp::Reverse;

/// A pod that may be evicted, by what it has of the resource that is short.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Claim {
    pub priority: i32,
    /// Zero for inodes and PIDs, which can't be requested.
    pub request: u64,
    /// `None` where pods can't be measured.
    pub usage: Option<u64>,
}

/// Pods above their request go first, then those of the lowest priority, then the one furthest
/// above its request. One that holds nothing, such as a pod that hasn't started, would free nothing
/// and never goes.
pub fn first(claims: &[Claim]) -> Option<usize> {
    let order = |claim: &Claim| {
        let excess = i128::from(claim.usage.unwrap_or_default()) - i128::from(claim.request);
        (excess <= 0, claim.priority, Reverse(excess))
    };
    let holders = claims
        .iter()
        .enumerate()
        .filter(|(_, claim)| claim.usage != Some(0));
    holders
        .min_by_key(|(_, claim)| order(claim))
        .map(|(index, _)| index)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn by_request_then_priority_then_excess() {
        let claim = |priority, request, usage| Claim {
            priority,
            request,
            usage: Some(usage),
        };
        let expected = [
            claim(0, 0, 200),
            claim(0, 500, 600),
            claim(9, 0, 900),
            claim(-1, 900, 100),
            claim(0, 500, 500),
            claim(0, 900, 800),
        ];
        let mut left: Vec<_> = expected
            .into_iter()
            .rev()
            .chain([claim(-9, 0, 0)])
            .collect();
        let order: Vec<_> = std::iter::from_fn(|| Some(left.remove(first(&left)?))).collect();
        assert_eq!(order, expected);
    }

    #[test]
    fn pods_that_cannot_be_measured_go_by_priority_and_the_smaller_request() {
        let claim = |priority, request| Claim {
            priority,
            request,
            usage: None,
        };
        assert_eq!(first(&[claim(1, 0), claim(0, 9), claim(0, 5)]), Some(2));
    }
}
