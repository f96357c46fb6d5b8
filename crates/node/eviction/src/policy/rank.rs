//! Ranks pods for eviction, in kubelet's order.

use std::cmp::Reverse;

/// A pod that may be evicted, with its request and usage of the starved resource.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Candidate {
    pub priority: i32,
    /// Zero for inodes and PIDs, which can't be requested.
    pub request: u64,
    /// `None` if the pod's usage can't be measured.
    pub usage: Option<u64>,
}

/// Returns the index of the pod to evict. Pods above their request go first, then those of the
/// lowest priority, then the one furthest above its request.
///
/// A pod that uses nothing, such as one that hasn't started, is never chosen: that would free
/// nothing.
pub fn first(candidates: &[Candidate]) -> Option<usize> {
    let order = |candidate: &Candidate| {
        let excess =
            i128::from(candidate.usage.unwrap_or_default()) - i128::from(candidate.request);
        (excess <= 0, candidate.priority, Reverse(excess))
    };
    let users = candidates
        .iter()
        .enumerate()
        .filter(|(_, candidate)| candidate.usage != Some(0));
    users
        .min_by_key(|(_, candidate)| order(candidate))
        .map(|(index, _)| index)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn by_request_then_priority_then_excess() {
        let candidate = |priority, request, usage| Candidate {
            priority,
            request,
            usage: Some(usage),
        };
        let expected = [
            candidate(0, 0, 200),
            candidate(0, 500, 600),
            candidate(9, 0, 900),
            candidate(-1, 900, 100),
            candidate(0, 500, 500),
            candidate(0, 900, 800),
        ];
        let mut left: Vec<_> = expected
            .into_iter()
            .rev()
            .chain([candidate(-9, 0, 0)])
            .collect();
        let order: Vec<_> = std::iter::from_fn(|| Some(left.remove(first(&left)?))).collect();
        assert_eq!(order, expected);
    }

    #[test]
    fn pods_that_cannot_be_measured_go_by_priority_and_the_smaller_request() {
        let candidate = |priority, request| Candidate {
            priority,
            request,
            usage: None,
        };
        assert_eq!(
            first(&[candidate(1, 0), candidate(0, 9), candidate(0, 5)]),
            Some(2)
        );
    }
}
