//! Making a pod's devices ready: before its sandbox, where network plugins look for them, and before each container.

use std::collections::{BTreeMap, BTreeSet};

use plimsoll_cri::v1::{CdiDevice, ContainerConfig, Device, Mount};
use plimsoll_node_devices::wire::plugin::Fitting;
use serde_json::json;

use crate::{context::Scope, manifest::Manifest};

/// The IDs of a container's devices, by resource.
pub(super) type Held = BTreeMap<String, BTreeSet<String>>;

fn held(scope: &Scope, container: &str) -> Held {
    let ledger = scope.context.pins.ledger.borrow();
    ledger.grant(&scope.pod.uid(), container).map(|grant| grant.devices.clone()).unwrap_or_default()
}

/// Settles which devices the pod has, for good, and returns the sandbox's annotation that records them. Plugins have a
/// say before its first sandbox.
pub async fn attach(scope: &Scope, is_first: bool) -> Result<Option<String>, String> {
    let (pins, uid, mut all) = (&scope.context.pins, scope.pod.uid(), BTreeMap::new());
    if !pins.book.borrow().tracks(&uid) {
        return Ok(None);
    }
    let names = Vec::from_iter(scope.pod.members().map(|member| member.name().to_owned()));
    pins.settle();
    names.iter().find_map(|name| pins.book.borrow().lack(&uid, name)).map_or(Ok(()), Err)?;
    for name in &names {
        for (resource, ids) in held(scope, name).into_iter().filter(|_| is_first) {
            let among = pins.ledger.borrow().alternatives(&uid, name, &resource);
            if let Some(chosen) = pins.plugins.preferred(&resource, among, ids.len()).await {
                pins.edit(|book| book.ledger.exchange(&uid, name, &resource, chosen));
            }
        }
    }
    pins.edit(|book| book.attached.insert(uid.clone()));
    for (name, held) in names.iter().map(|name| (name, held(scope, name))).filter(|(_, held)| !held.is_empty()) {
        for (resource, ids) in &held {
            pins.plugins.allocate(resource, ids).await?;
        }
        all.insert(name, held);
    }
    Ok((!all.is_empty()).then(|| json!(all).to_string()))
}

/// What a container needs in order to use its devices.
pub struct Fittings(Vec<Fitting>);

impl Fittings {
    /// The plugins are asked again for each run, so nothing that they said needs keeping.
    pub async fn get(scope: &Scope, container: &str) -> Result<Self, String> {
        let (pins, uid) = (&scope.context.pins, scope.pod.uid());
        if pins.book.borrow().tracks(&uid) {
            pins.settle();
            pins.book.borrow().lack(&uid, container).map_or(Ok(()), Err)?;
        }
        let (held, mut all) = (held(scope, container), Vec::new());
        for (resource, ids) in &held {
            all.push(pins.plugins.allocate(resource, ids).await?);
            pins.plugins.pre_start(resource, ids).await?;
        }
        Ok(Self(all))
    }

    pub fn variables(&self) -> BTreeMap<String, String> {
        self.0.iter().flat_map(|fitting| fitting.variables.clone()).collect()
    }

    /// Adds all but the variables.
    pub fn fit(self, config: &mut ContainerConfig) {
        for Fitting { mounts, files, cdi, annotations, .. } in self.0 {
            config.mounts.extend(mounts.into_iter().map(|it| Mount {
                container_path: it.inside,
                host_path: it.outside,
                readonly: it.read_only,
                ..Mount::default()
            }));
            config.devices.extend(files.into_iter().map(|it| Device {
                container_path: it.inside,
                host_path: it.outside,
                permissions: it.access,
            }));
            config.cdi_devices.extend(cdi.into_iter().map(|it| CdiDevice { name: it.name }));
            for (key, value) in annotations {
                config.annotations.entry(key).or_insert(value);
            }
        }
    }
}
