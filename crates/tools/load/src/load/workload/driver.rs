//! Makes a workload's iterations at its pace, churns them, and times their pods through one watch.

use std::{
    cell::RefCell,
    collections::HashMap,
    rc::Rc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt, stream};
use plimsoll_api::escape;
use plimsoll_base::Limiter;
use serde::de::IgnoredAny;
use serde_json::json;
use tokio::{
    sync::{OnceCell, Semaphore, SemaphorePermit},
    time::sleep,
};

use super::{Object, Workload, kinds, slots::Slots, variables};
use crate::load::{
    REQUESTS_IN_FLIGHT, RUN_LABEL,
    made::{Handle, Made},
    namespace::{self, Namespace},
    tracker::{OBJECT_LABEL, Pod, Tracker},
    watching,
};

/// Between looks at whether churned objects have gone, which is part of no latency.
const GONE_PERIOD: Duration = Duration::from_millis(50);

/// An iteration's place among those under way, which its pods hold until they settle.
type Place<'a> = Rc<SemaphorePermit<'a>>;

struct Driver<'a> {
    workload: &'a Workload,
    made: &'a Made,
    places: &'a Semaphore,
    limiter: Limiter,
    namespaces: Vec<OnceCell<Namespace>>,
    slots: RefCell<Slots<Place<'a>>>,
    /// For churn: each iteration's objects, with the numbers that their pods carry.
    living: RefCell<HashMap<usize, Vec<(Handle, usize)>>>,
}

impl Workload {
    /// Ends when every pod is Ready or never will be, or at the timeout.
    pub async fn run(
        &self,
        made: &Made,
        timeout: Duration,
        progress: impl Fn(usize),
    ) -> Result<Tracker> {
        let selector = format!("{RUN_LABEL}={}", made.run);
        let mut watch = made
            .client
            .watch::<Pod>(&format!("/api/v1/pods?labelSelector={}", escape(&selector)));
        watch.try_next().await.context("can't list pods")?;
        let places = Semaphore::new(self.at_once as usize);
        let driver = Driver {
            workload: self,
            made,
            places: &places,
            limiter: Limiter::new(self.rate, 1),
            namespaces: (0..self.namespaces()).map(|_| OnceCell::new()).collect(),
            slots: RefCell::new(Slots::new()),
            living: RefCell::default(),
        };
        let observe = async {
            loop {
                let event = match watching::next(&mut watch).await {
                    Ok(event) => event,
                    Err(refusal) => break refusal,
                };
                let mut slots = driver.slots.borrow_mut();
                slots.observe(event, Instant::now());
                progress(slots.tracker.settled());
            }
        };
        tokio::select! {
            // Events come first, because each is timed when it is read.
            biased;
            refusal = observe => return Err(refusal).context("can't watch pods"),
            () = sleep(timeout) => {}
            done = driver.drive() => done?,
        }
        Ok(driver.slots.into_inner().tracker)
    }
}

impl<'a> Driver<'a> {
    async fn drive(&self) -> Result<()> {
        let Workload {
            iterations, churn, ..
        } = self.workload;
        self.create_all(0..*iterations, 0).await?;
        for cycle in 0..churn.cycles {
            sleep(churn.delay).await;
            // Each cycle takes the next share, so that runs are alike.
            let share = (0..churn.iterations)
                .map(|offset| (cycle * churn.iterations + offset) % iterations);
            let removals = stream::iter(share.clone()).map(Ok);
            removals
                .try_for_each_concurrent(REQUESTS_IN_FLIGHT, |iteration| self.remove(iteration))
                .await?;
            self.create_all(share, cycle + 1).await?;
        }
        Ok(())
    }

    /// Returns when their pods have settled.
    async fn create_all(
        &self,
        iterations: impl Iterator<Item = usize>,
        cycle: usize,
    ) -> Result<()> {
        let iterations = stream::iter(iterations).map(Ok);
        iterations
            .try_for_each_concurrent(REQUESTS_IN_FLIGHT, |iteration| {
                self.create(iteration, cycle)
            })
            .await?;
        Ok(self
            .places
            .acquire_many(self.workload.at_once)
            .await
            .map(drop)?)
    }

    /// In the order of the manifests.
    async fn create(&self, iteration: usize, cycle: usize) -> Result<()> {
        let place = Rc::new(self.places.acquire().await?);
        let index = iteration / self.workload.per_namespace;
        let create = || {
            self.made
                .namespace(format!("{}-{index}", namespace::name(&self.made.run)))
        };
        let namespace = self.namespaces[index].get_or_try_init(create).await?.name();
        for object in &self.workload.objects {
            for replica in 1..=object.template.copies {
                let copy = Instance {
                    object,
                    namespace,
                    iteration,
                    replica,
                    cycle,
                };
                let made = self.create_one(copy, &place).await?;
                if self.workload.churn.cycles > 0 {
                    self.living
                        .borrow_mut()
                        .entry(iteration)
                        .or_default()
                        .push(made);
                }
            }
        }
        Ok(())
    }

    async fn create_one(&self, copy: Instance<'_>, place: &Place<'a>) -> Result<(Handle, usize)> {
        let Instance {
            object,
            namespace,
            iteration,
            replica,
            cycle,
        } = copy;
        let numbers = [iteration, replica].map(|number| number.to_string());
        let values = variables::LATE
            .into_iter()
            .zip([&*numbers[0], &*numbers[1], namespace])
            .collect();
        let mut body = variables::fill(&object.template.body, &values);
        let [kind, name] =
            [&body["kind"], &body["metadata"]["name"]].map(|it| it.as_str().unwrap_or_default());
        let mut name = format!("{kind} {namespace}/{name}");
        if body["metadata"]["name"].is_null() {
            name += &format!(
                "({}, iteration {iteration}, copy {replica})",
                object.template.origin
            );
        }
        if cycle > 0 {
            name += &format!(" in cycle {cycle}");
        }
        self.limiter.acquire().await;
        let number = self
            .slots
            .borrow_mut()
            .expect(&name, object.pods, place, Instant::now());
        if let Some(pod) = kinds::pod_template(&mut body) {
            pod["metadata"]["labels"][OBJECT_LABEL] = json!(number.to_string());
        }
        let collection = object.collection.path(namespace);
        let handle = match object.collection.namespaced {
            true => Handle::create(&self.made.client, &collection, &body)
                .await
                .map_err(Into::into),
            false => self.made.object(collection, body).await,
        };
        Ok((
            handle
                .with_context(|| format!("{}: can't create the {name}", object.template.origin))?,
            number,
        ))
    }

    /// Returns when its objects and their pods have gone.
    async fn remove(&self, iteration: usize) -> Result<()> {
        let (objects, client) = (
            self.living
                .borrow_mut()
                .remove(&iteration)
                .unwrap_or_default(),
            &self.made.client,
        );
        for (handle, _) in objects.iter().rev() {
            self.limiter.acquire().await;
            handle
                .delete(client)
                .await
                .with_context(|| format!("can't delete {}", handle.path))?;
        }
        for (handle, number) in &objects {
            while self.has_pods(*number)
                || client.get_opt::<IgnoredAny>(&handle.path).await?.is_some()
            {
                sleep(GONE_PERIOD).await;
            }
        }
        Ok(())
    }

    fn has_pods(&self, object: usize) -> bool {
        self.slots.borrow().has_pods(object)
    }
}

struct Instance<'a> {
    object: &'a Object,
    namespace: &'a str,
    iteration: usize,
    replica: usize,
    cycle: usize,
}
