//! How pods move between the parts of the queue.

use super::*;

const SECOND: Duration = Duration::from_secs(1);

fn key(arrival: u64) -> QueueKey {
    let priority = Reverse(0);
    QueueKey { priority, arrival }
}

fn failure(message: &str) -> SchedulingFailure {
    SchedulingFailure {
        message: message.into(),
        hints: QueueingHints::POD_REMOVED,
        retry_at: None,
    }
}

fn empty_queue() -> SchedulingQueue<()> {
    SchedulingQueue::new(QueueSettings {
        initial_backoff: SECOND,
        max_backoff: SECOND * 10,
        max_unschedulable_duration: SECOND * 300,
    })
}

/// Returns a queue with a thousand replicas that didn't fit, and their class.
fn unschedulable_replicas(now: Instant) -> (SchedulingQueue<()>, Rc<()>) {
    let mut queue = empty_queue();
    let class = Rc::new(());
    assert_eq!(
        queue.add_unschedulable(key(0), &class, failure("full"), now),
        [key(0)]
    );
    for arrival in 1..1000 {
        assert_eq!(
            queue.join_group(key(arrival), &class).as_deref(),
            Some("full")
        );
    }
    (queue, class)
}

#[test]
fn only_a_change_that_could_help_retries_a_group_and_then_one_pod_at_a_time() {
    let start = Instant::now();
    let (mut queue, class) = unschedulable_replicas(start);
    let now = start + SECOND;
    queue.flush_unschedulable(QueueingHints::STORAGE_CHANGED, now);
    assert_eq!(queue.pop(), None);

    queue.flush_unschedulable(QueueingHints::POD_REMOVED, now);
    assert_eq!(queue.pop(), Some(key(0)));
    assert_eq!(queue.pop(), None);
    queue.remove(key(0));
    assert_eq!(queue.pop(), Some(key(1)));

    assert_eq!(queue.join_group(key(1), &class), None);
    assert_eq!(
        queue.add_unschedulable(key(1), &class, failure("full"), now),
        []
    );
    assert_eq!(queue.pop(), None);
    assert_eq!(queue.lengths().active, 0);
    assert_eq!(queue.lengths().unschedulable, 999);
}

#[test]
fn a_message_that_keeps_changing_is_reported_at_a_bounded_rate_and_the_last_is_not_lost() {
    let start = Instant::now();
    let (mut queue, class) = unschedulable_replicas(start);
    let mut reported_at = Vec::new();
    for second in 1..=400 {
        let now = start + SECOND * second;
        let changes = match second {
            ..=150 => QueueingHints::POD_REMOVED,
            _ => QueueingHints::NONE,
        };
        queue.flush_unschedulable(changes, now);
        let Some(first) = queue.pop() else { continue };
        let message = second.min(150).to_string();
        if queue
            .add_unschedulable(first, &class, failure(&message), now)
            .len()
            == 1000
        {
            reported_at.push(second);
        }
    }
    assert_eq!(reported_at, [100, 200]);
}

#[test]
fn the_backoff_doubles_up_to_its_limit() {
    let now = Instant::now();
    let mut queue = empty_queue();
    for (failures, seconds) in [(1, 1), (2, 2), (4, 8), (5, 10), (1000, 10)] {
        let end = now + SECOND * seconds;
        queue.add_backoff(key(0), failures, now);
        assert_eq!(queue.next_deadline(), Some(end));
        assert_eq!(queue.pop_backoff(end - SECOND), None);
        assert_eq!(queue.pop_backoff(end), Some(key(0)));
        assert!(!queue.is_backing_off(key(0)));
    }
}

#[test]
fn an_activated_pod_leaves_the_part_that_it_was_in() {
    let mut queue = empty_queue();
    queue.add_gated(key(0));
    queue.add_backoff(key(1), 1, Instant::now());
    assert!(queue.is_gated(key(0)) && queue.is_backing_off(key(1)));
    assert_eq!(queue.pop(), None);

    queue.activate(key(1));
    queue.activate(key(0));
    let lengths = queue.lengths();
    assert_eq!([lengths.gated, lengths.backoff, lengths.active], [0, 0, 2]);
    assert_eq!(queue.next_deadline(), None);
    assert_eq!(queue.pop(), Some(key(0)));
}

#[test]
fn a_retry_activates_an_unschedulable_pod_but_never_a_gated_one() {
    let mut queue = empty_queue();
    queue.add_gated(key(0));
    queue.add_unschedulable(key(1), &Rc::new(()), failure("full"), Instant::now());
    queue.retry(key(0));
    queue.retry(key(1));
    assert_eq!(queue.pop(), Some(key(1)));
    assert_eq!(queue.pop(), None);
    assert!(queue.is_gated(key(0)));
}
