//! This test has a process of its own, since it measures the whole heap.

#![cfg(target_env = "gnu")]

use std::time::Duration;

fn anonymous_mib() -> Option<usize> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let line = status
        .lines()
        .find_map(|line| line.strip_prefix("RssAnon:"))?;
    Some(line.trim_end_matches("kB").trim().parse::<usize>().ok()? >> 10)
}

#[tokio::test(start_paused = true)]
async fn what_a_burst_has_freed_goes_back_to_the_kernel() {
    tokio::spawn(plimsoll_base::memory::give_back());
    let before = anonymous_mib().unwrap();
    // Small allocations stay between the buffers, so the allocator can't shrink the heap from its
    // end.
    let (buffers, lasting): (Vec<_>, Vec<_>) = (0..1000)
        .map(|_| (vec![1u8; 100 << 10], vec![1u8; 1 << 10]))
        .unzip();
    drop(std::hint::black_box(buffers));
    assert!(anonymous_mib().unwrap() > before + 80);
    tokio::time::sleep(Duration::from_secs(11)).await;
    assert!(anonymous_mib().unwrap() < before + 20);
    drop(std::hint::black_box(lasting));
}
