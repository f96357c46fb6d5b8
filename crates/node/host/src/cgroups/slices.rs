//! CgroupManager as systemd's transient slices.

use std::time::Duration;

use futures::StreamExt;
use serde::Serialize;
use tokio::sync::{Mutex, Semaphore};
use zbus::{Connection, DynamicType, OwnedObjectPath, Variant};

use super::names::Group;
use crate::affinity::mask;
use crate::systemd::bus::{self, SYSTEMD};
use crate::{Error, files};

type Properties = Vec<(&'static str, Variant<'static>)>;

pub(super) struct Slices {
    connection: Mutex<Option<Connection>>,
    /// The bus refuses a client's calls once 128 are unanswered.
    turns: Semaphore,
}

impl Default for Slices {
    fn default() -> Self {
        Self {
            connection: Mutex::default(),
            turns: Semaphore::new(16),
        }
    }
}

impl Slices {
    /// Returns once the slice's cgroup exists.
    pub async fn start(
        &self,
        group: &Group,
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
        group: &Group,
        limits: Vec<(&'static str, u64)>,
    ) -> Result<(), Error> {
        self.set_properties(group, variants(&limits)).await
    }

    /// A slice can't ask for a controller by name, only by a setting. This one allows every NUMA
    /// node, so binds nothing.
    pub async fn ask_for_cpuset(&self, group: &Group) -> Result<(), Error> {
        let nodes = files::cpu_set("/sys/devices/system/node/possible")
            .unwrap_or_else(|_| [0].into_iter().collect());
        self.set_properties(group, vec![("AllowedMemoryNodes", mask(&nodes).into())])
            .await
    }

    pub async fn stop(&self, group: &Group) -> Result<(), Error> {
        match self
            .job("StopUnit", group.name(), &(group.name(), "replace"))
            .await
        {
            Err(error) if bus::is_reply(&error, "org.freedesktop.systemd1.NoSuchUnit") => Ok(()),
            outcome => outcome,
        }
    }

    async fn set_properties(&self, group: &Group, properties: Properties) -> Result<(), Error> {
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

    /// Makes a call that queues a job for `unit`, and waits for the job's end.
    async fn job<B>(&self, method: &'static str, unit: &str, body: &B) -> Result<(), Error>
    where
        B: Serialize + DynamicType + Sync,
    {
        self.retry(|connection| async move {
            let mut ends =
                bus::listen(&connection, SYSTEMD.signal("JobRemoved").arg(2, unit)).await?;
            let reply = SYSTEMD.call(&connection, method, body).await?;
            let job: OwnedObjectPath = reply.body().deserialize().map_err(Error::bus(method))?;
            while let Ok(Some(Ok(signal))) = tokio::time::timeout(bus::PATIENCE, ends.next()).await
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
            let silence = std::io::Error::other(format!("no word of the job for {unit}"));
            Err(Error::bus(method)(silence.into()))
        })
        .await
    }

    /// Rides out a restart of the bus or of systemd. Everything that we ask for can be asked twice.
    async fn retry<F: Future<Output = Result<(), Error>>>(
        &self,
        attempt: impl Fn(Connection) -> F,
    ) -> Result<(), Error> {
        let _turn = self.turns.acquire().await;
        let deadline = tokio::time::Instant::now() + bus::PATIENCE + Duration::from_secs(5);
        let mut pause = Duration::from_millis(20);
        loop {
            let outcome = match self.connect().await {
                Ok(connection) => attempt(connection).await,
                Err(error) => Err(error),
            };
            match outcome {
                Err(error) if bus::may_pass(&error) && tokio::time::Instant::now() < deadline => {
                    tracing::debug!("asking systemd again: {error}");
                    *self.connection.lock().await = None;
                }
                outcome => return outcome,
            }
            tokio::time::sleep(pause).await;
            pause = (pause * 2).min(Duration::from_secs(1));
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
