//! Looks up the host names that probes and hooks give.
//!
//! A lookup takes one of the threads that also do the agent's file work, and keeps it after its
//! probe has timed out. With a name server that doesn't answer, a few probes would soon have them
//! all. So lookups are shared, and limited.

use std::{
    collections::BTreeMap,
    io,
    net::{IpAddr, SocketAddr, ToSocketAddrs},
    sync::Mutex,
};

use futures::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use plimsoll_base::lock;

use super::Fault;

const MOST_AT_ONCE: usize = 16;

/// The lookups that are under way, by name.
type Lookups = Mutex<BTreeMap<String, Shared<BoxFuture<'static, Result<Vec<SocketAddr>, String>>>>>;

pub async fn addresses(host: &str, port: u16) -> Result<Vec<SocketAddr>, Fault> {
    static LOOKUPS: Lookups = Mutex::new(BTreeMap::new());
    if let Ok(ip) = host.parse::<IpAddr>() {
        return Ok(vec![(ip, port).into()]);
    }
    let mut found = share(&LOOKUPS, host, |host| {
        Ok((host, 0).to_socket_addrs()?.collect())
    })
    .await?;
    found.iter_mut().for_each(|address| address.set_port(port));
    Ok(found)
}

async fn share(
    lookups: &'static Lookups,
    host: &str,
    look_up: impl FnOnce(&str) -> io::Result<Vec<SocketAddr>> + Send + 'static,
) -> Result<Vec<SocketAddr>, Fault> {
    let begin = || {
        let host = host.to_owned();
        let task = tokio::task::spawn_blocking(move || {
            let found = look_up(&host).map_err(|error| format!("dial tcp: lookup {host}: {error}"));
            lock(lookups).remove(&host);
            found
        });
        task.map(|ended| ended.unwrap_or_else(|error| Err(error.to_string())))
            .boxed()
            .shared()
    };
    let lookup = {
        let mut all = lock(lookups);
        if all.len() >= MOST_AT_ONCE && !all.contains_key(host) {
            return Err(Fault::Erred(format!(
                "the node is still looking up {MOST_AT_ONCE} other host names"
            )));
        }
        all.entry(host.into()).or_insert_with(begin).clone()
    };
    lookup.await.map_err(Fault::Failed)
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
        let answered = Arc::new(Barrier::new(MOST_AT_ONCE + 1));
        let mut refused = 0;
        for name in (0..20).cycle().take(200) {
            let answered = answered.clone();
            let hang = move |_: &str| {
                BEGUN.fetch_add(1, Ordering::Relaxed);
                answered.wait();
                Ok(Vec::new())
            };
            let outcome = share(&LOOKUPS, &name.to_string(), hang).now_or_never();
            refused += usize::from(matches!(outcome, Some(Err(Fault::Erred(_)))));
        }
        let under_way = Vec::from_iter(lock(&LOOKUPS).values().cloned());
        answered.wait();
        futures::future::join_all(under_way).await;
        assert_eq!(
            (BEGUN.load(Ordering::Relaxed), refused, lock(&LOOKUPS).len()),
            (MOST_AT_ONCE, 40, 0)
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
