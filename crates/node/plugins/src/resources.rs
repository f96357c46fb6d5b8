//! The pod resources API: the ledger, in the form that network plugins and exporters read.

use std::io;
use std::path::Path;

use plimsoll_model::{CpuSet, Uid};
use plimsoll_topology::{Amounts, Grant, Ledger};
use tokio::sync::watch;
use tonic::{Request, Response, Status};

use crate::socket;
use crate::wire::resources::pod_resources_lister_server::{
    PodResourcesLister, PodResourcesListerServer,
};
use crate::wire::resources::{
    Container, Devices, Memory, Nothing, OnePod, Pod, PodName, Pods, Stock, Zone, Zones,
};

/// A pod that hasn't ended.
pub struct Resident {
    pub uid: Uid,
    pub namespace: String,
    pub name: String,
    /// Its sidecars and main containers.
    pub containers: Vec<String>,
}

struct Lister {
    ledger: watch::Receiver<Ledger>,
    residents: Box<dyn Fn() -> Vec<Resident> + Send + Sync>,
}

pub fn serve(
    path: &Path,
    ledger: watch::Receiver<Ledger>,
    residents: impl Fn() -> Vec<Resident> + Send + Sync + 'static,
) -> io::Result<()> {
    tokio::spawn(socket::serve(
        path,
        PodResourcesListerServer::new(Lister {
            ledger,
            residents: Box::new(residents),
        }),
    )?);
    Ok(())
}

#[tonic::async_trait]
impl PodResourcesLister for Lister {
    async fn list(&self, _: Request<Nothing>) -> Result<Response<Pods>, Status> {
        let pods = (self.residents)()
            .into_iter()
            .map(|resident| pod(&self.ledger.borrow(), resident));
        Ok(Response::new(Pods {
            pods: pods.collect(),
        }))
    }

    async fn get(&self, request: Request<PodName>) -> Result<Response<OnePod>, Status> {
        let PodName { name, namespace } = request.into_inner();
        let found = (self.residents)()
            .into_iter()
            .find(|it| it.name == name && it.namespace == namespace);
        let found = found.ok_or_else(|| {
            Status::not_found(format!("pod {name} in namespace {namespace} not found"))
        })?;
        Ok(Response::new(OnePod {
            pod: Some(pod(&self.ledger.borrow(), found)),
        }))
    }

    async fn get_allocatable_resources(
        &self,
        _: Request<Nothing>,
    ) -> Result<Response<Stock>, Status> {
        let ledger = &*self.ledger.borrow();
        let mut stock = Stock {
            cpus: numbers(&(&ledger.free() | &ledger.pinned())),
            ..Stock::default()
        };
        for (resource, known) in &ledger.devices {
            let healthy = known.iter().flatten().filter(|(_, device)| device.healthy);
            stock
                .devices
                .extend(healthy.map(|(id, _)| device(ledger, resource, id)));
        }
        for (number, zone) in ledger
            .machine
            .zones
            .iter()
            .filter(|_| ledger.policy.static_memory)
        {
            let mut left = zone.memory.clone();
            for (resource, reserved) in ledger
                .policy
                .reserved_memory
                .get(number)
                .into_iter()
                .flatten()
            {
                left.entry(resource.clone())
                    .and_modify(|bytes| *bytes -= reserved);
            }
            stock
                .memory
                .extend(memory(&left, &CpuSet::from_iter([*number])));
        }
        Ok(Response::new(stock))
    }
}

fn pod(
    ledger: &Ledger,
    Resident {
        uid,
        namespace,
        name,
        containers,
    }: Resident,
) -> Pod {
    let nothing = Grant::default();
    let container = |name: String| {
        let grant = ledger.grant(&uid, &name).unwrap_or(&nothing);
        let ids = grant
            .devices
            .iter()
            .flat_map(|(resource, ids)| ids.iter().map(move |id| (resource, id)));
        let devices = ids
            .map(|(resource, id)| device(ledger, resource, id))
            .collect();
        Container {
            name,
            devices,
            cpus: numbers(&grant.cpus),
            memory: memory(&grant.memory, &grant.mems),
        }
    };
    Pod {
        name,
        namespace,
        containers: containers.into_iter().map(container).collect(),
    }
}

fn device(ledger: &Ledger, resource: &str, id: &str) -> Devices {
    let known = ledger
        .devices
        .get(resource)
        .and_then(|known| known.as_ref()?.get(id));
    Devices {
        resource: resource.into(),
        ids: vec![id.into()],
        near: known.and_then(|device| zones(&device.zones)),
    }
}

fn memory(amounts: &Amounts, on: &CpuSet) -> Vec<Memory> {
    let amounts = amounts.iter().filter(|(_, bytes)| **bytes > 0);
    amounts
        .map(|(resource, bytes)| Memory {
            resource: resource.clone(),
            bytes: *bytes as u64,
            on: zones(on),
        })
        .collect()
}

fn zones(set: &CpuSet) -> Option<Zones> {
    (!set.is_empty()).then(|| Zones {
        zones: numbers(set)
            .into_iter()
            .map(|number| Zone { number })
            .collect(),
    })
}

fn numbers(set: &CpuSet) -> Vec<i64> {
    set.iter().map(i64::from).collect()
}
