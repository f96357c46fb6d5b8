//! The systemd cgroup driver: each cgroup is a transient slice, managed over D-Bus.

use std::time::Duration;

use futures::StreamExt;
use plimsoll_base::Backoff;
use serde::Serialize;
use tokio::sync::{Mutex, Semaphore};
use zbus::{Connection, DynamicType, OwnedObjectPath, Variant};

use super::names::CgroupPath;
use crate::affinity::mask;
use crate::systemd::bus::{self, SYSTEMD};
use crate::{Error, files};

type Properties = Vec<(&'static str, Variant<'static>)>;

/// The connection to systemd, which is opened at the first call.
pub(super) struct SystemdSlices {
    connection: Mutex<Option<Connection>>,
    /// Limits the calls in progress, since the bus refuses more once 128 are unanswered.
    calls: Semaphore,
}

impl Default for SystemdSlices {
    fn default() -> Self {
        Self {
            connection: Mutex::default(),
            calls: Semaphore::new(16),
        }
    }
}

impl SystemdSlices {
    /// Starts a slice with these limits, and returns once its cgroup exists.
    pub async fn start(
        &self,
        group: &CgroupPath,
        limits: Vec<(&'static str, u64)>,
    ) -> Result<(), Error> {
        let unit = group.name();
        let mut properties = variants(&limits);
        properties.extend(
            ["CPUAccounting", "MemoryAccounting", "TasksAccounting"]
                .map(|name| (name, true.into())),
        );
        // With the default dependencies, systemd would stop pods at the very start of a shutdown.
        properties.push(("DefaultDependencies", false.into()));
        let no_more_units: Vec<(&str, Properties)> = Vec::new();
        match self
            .job(
                "StartTransientUnit",
                unit,
                &(unit, "replace", properties, no_more_units),
            )
            .await
        {
            Err(error) if bus::is_reply(&error, "org.freedesktop.systemd1.UnitExists") => {
                self.update(group, limits).await?;
                self.job("StartUnit", unit, &(unit, "replace")).await
            }
            outcome => outcome,
        }
    }

    pub async fn update(
        &self,
        group: &CgroupPath,
        limits: Vec<(&'static str, u64)>,
    ) -> Result<(), Error> {
        self.set_properties(group, variants(&limits)).await
    }

    /// Has systemd enable the cpuset controller. A slice can ask for a controller only by using one
    /// of its settings, so this sets one that allows every NUMA node and restricts nothing.
    pub async fn ask_for_cpuset(&self, group: &CgroupPath) -> Result<(), Error> {
        let nodes = files::cpu_set("/sys/devices/system/node/possible")
            .unwrap_or_else(|_| [0].into_iter().collect());
        self.set_properties(group, vec![("AllowedMemoryNodes", mask(&nodes).into())])
            .await
    }

    pub async fn stop(&self, group: &CgroupPath) -> Result<(), Error> {
        match self
            .job("StopUnit", group.name(), &(group.name(), "replace"))
            .await
        {
            Err(error) if bus::is_reply(&error, "org.freedesktop.systemd1.NoSuchUnit") => Ok(()),
            outcome => outcome,
        }
    }

    async fn set_properties(
        &self,
        group: &CgroupPath,
        properties: Properties,
    ) -> Result<(), Error> {
        let until_reboot = true;
        let body = &(group.name(), until_reboot, properties);
        self.retry(|connection| async move {
            SYSTEMD
                .call(&connection, "SetUnitProperties", body)
                .await
                .map(drop)
        })
        .await
    }

    /// Makes a call that queues a job for `unit`, and waits for the job to end.
    async fn job<B>(&self, method: &'static str, unit: &str, body: &B) -> Result<(), Error>
    where
        B: Serialize + DynamicType + Sync,
    {
        self.retry(|connection| async move {
            let mut ends =
                bus::listen(&connection, SYSTEMD.signal("JobRemoved").arg(2, unit)).await?;
            let reply = SYSTEMD.call(&connection, method, body).await?;
            let job: OwnedObjectPath = reply.body().deserialize().map_err(Error::bus(method))?;
            while let Ok(Some(Ok(signal))) =
                tokio::time::timeout(bus::CALL_TIMEOUT, ends.next()).await
            {
                match signal
                    .body()
                    .deserialize::<(u32, OwnedObjectPath, String, String)>()
                {
                    Ok((_, ended, _, result)) if ended == job && result == "done" => return Ok(()),
                    Ok((_, ended, unit, result)) if ended == job => {
                        return Err(Error::Job { unit, result });
                    }
                    _ => {}
                }
            }
            let message = format!("systemd didn't report the end of its job for {unit}");
            Err(Error::bus(method)(std::io::Error::other(message).into()))
        })
        .await
    }

    /// Retries through a restart of the bus or of systemd. All our calls are safe to repeat.
    async fn retry<F: Future<Output = Result<(), Error>>>(
        &self,
        attempt: impl Fn(Connection) -> F,
    ) -> Result<(), Error> {
        let _permit = self.calls.acquire().await;
        let deadline = tokio::time::Instant::now() + bus::CALL_TIMEOUT + Duration::from_secs(5);
        let mut backoff =
            Backoff::without_jitter(Duration::from_millis(20), Duration::from_secs(1));
        loop {
            let outcome = match self.connect().await {
                Ok(connection) => attempt(connection).await,
                Err(error) => Err(error),
            };
            match outcome {
                Err(error)
                    if bus::is_transient(&error) && tokio::time::Instant::now() < deadline =>
                {
                    tracing::debug!("asking systemd again: {error}");
                    *self.connection.lock().await = None;
                }
                outcome => return outcome,
            }
            backoff.wait().await;
        }
    }

    async fn connect(&self) -> Result<Connection, Error> {
        let mut slot = self.connection.lock().await;
        match &*slot {
            Some(connection) if !connection.is_closed() => Ok(connection.clone()),
            _ => Ok(slot.insert(bus::connect().await?).clone()),
        }
    }
}

fn variants(limits: &[(&'static str, u64)]) -> Properties {
    limits
        .iter()
        .map(|&(name, value)| (name, value.into()))
        .collect()
}
