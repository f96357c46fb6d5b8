//! Looks up the host names that probes and hooks give.
//!
//! A lookup blocks one of the threads that also do the agent's file work, even after its probe has
//! timed out. If the name server doesn't answer, a few probes would soon block all those threads.
//! So probes of one name share a lookup, and the number of lookups is limited.

use std::{
    collections::BTreeMap,
    io,
    net::{IpAddr, SocketAddr, ToSocketAddrs},
    sync::{Arc, Mutex},
};

use futures::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use plimsoll_base::lock;

use super::error::ProbeError;

const MAX_CONCURRENT_LOOKUPS: usize = 16;

/// A lookup that several probes can await.
type Lookup = Shared<BoxFuture<'static, Result<Vec<SocketAddr>, Arc<io::Error>>>>;
/// The lookups in progress, by host name.
type Lookups = Mutex<BTreeMap<String, Lookup>>;

/// Resolves a host name or an IP address to socket addresses with this port.
pub async fn addresses(host: &str, port: u16) -> Result<Vec<SocketAddr>, ProbeError> {
    static LOOKUPS: Lookups = Mutex::new(BTreeMap::new());
    if let Ok(ip) = host.parse::<IpAddr>() {
        return Ok(vec![(ip, port).into()]);
    }
    let mut found = share(&LOOKUPS, host, |host| {
        Ok((host, 0).to_socket_addrs()?.collect())
    })
    .await?;
    for address in &mut found {
        address.set_port(port);
    }
    Ok(found)
}

/// Joins the lookup of `host` that is in progress, or starts one with `look_up`.
async fn share(
    lookups: &'static Lookups,
    host: &str,
    look_up: impl FnOnce(&str) -> io::Result<Vec<SocketAddr>> + Send + 'static,
) -> Result<Vec<SocketAddr>, ProbeError> {
    let begin = || {
        let host = host.to_owned();
        let task = tokio::task::spawn_blocking(move || {
            let found = look_up(&host);
            lock(lookups).remove(&host);
            found
        });
        task.map(|ended| {
            ended
                .unwrap_or_else(|error| Err(error.into()))
                .map_err(Arc::new)
        })
        .boxed()
        .shared()
    };
    let lookup = {
        let mut all = lock(lookups);
        if all.len() >= MAX_CONCURRENT_LOOKUPS && !all.contains_key(host) {
            return Err(ProbeError::TooManyLookups(MAX_CONCURRENT_LOOKUPS));
        }
        all.entry(host.into()).or_insert_with(begin).clone()
    };
    lookup.await.map_err(|cause| ProbeError::Lookup {
        host: host.to_owned(),
        cause,
    })
}

#[cfg(test)]
mod tests {
    use std::sync::{
        Arc, Barrier,
        atomic::{AtomicUsize, Ordering},
    };

    use super::*;

    #[tokio::test]
    async fn lookups_that_hang_take_one_thread_for_each_name_up_to_a_limit() {
        static LOOKUPS: Lookups = Mutex::new(BTreeMap::new());
        static BEGUN: AtomicUsize = AtomicUsize::new(0);
        let answered = Arc::new(Barrier::new(MAX_CONCURRENT_LOOKUPS + 1));
        let mut refused = 0;
        for name in (0..20).cycle().take(200) {
            let answered = answered.clone();
            let hang = move |_: &str| {
                BEGUN.fetch_add(1, Ordering::Relaxed);
                answered.wait();
                Ok(Vec::new())
            };
            let outcome = share(&LOOKUPS, &name.to_string(), hang).now_or_never();
            refused += usize::from(matches!(outcome, Some(Err(ProbeError::TooManyLookups(_)))));
        }
        let in_progress = Vec::from_iter(lock(&LOOKUPS).values().cloned());
        answered.wait();
        futures::future::join_all(in_progress).await;
        assert_eq!(
            (BEGUN.load(Ordering::Relaxed), refused, lock(&LOOKUPS).len()),
            (MAX_CONCURRENT_LOOKUPS, 40, 0)
        );
    }

    #[tokio::test]
    async fn a_name_gives_its_addresses_with_the_port() {
        assert!(
            addresses("localhost", 80)
                .await
                .unwrap()
                .contains(&([127, 0, 0, 1], 80).into())
        );
    }
}
