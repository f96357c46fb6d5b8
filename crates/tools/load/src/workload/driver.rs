//! Creates a workload's iterations at its pace, churns them, and times their pods through one
//! watch.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt, stream};
use plimsoll_api::escape;
use plimsoll_base::Limiter;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio::sync::{OnceCell, Semaphore, SemaphorePermit};
use tokio::time::sleep;

use super::expectations::Expectations;
use super::plan::{ResolvedTemplate, Workload};
use super::{kinds, variables};
use crate::created::CreatedObjects;
use crate::limits::REQUESTS_IN_FLIGHT;
use crate::namespace::{self, Namespace};
use crate::object::{OBJECT_LABEL, ObjectRef};
use crate::pod::Pod;
use crate::run_id;
use crate::tracker::Tracker;
use crate::watch::next_event;

/// How often to check whether churned objects have gone. That wait is part of no latency.
const DELETION_POLL_INTERVAL: Duration = Duration::from_millis(50);

/// Counts an iteration against `--concurrency`. Each of its pods holds a clone until it settles.
type Permit<'a> = Rc<SemaphorePermit<'a>>;

struct Driver<'a> {
    workload: &'a Workload,
    created: &'a CreatedObjects,
    permits: &'a Semaphore,
    limiter: Limiter,
    /// Each namespace is created by the first iteration that needs it.
    namespaces: Vec<OnceCell<Namespace>>,
    expectations: RefCell<Expectations<Permit<'a>>>,
    /// Each iteration's objects. They are recorded only if there is churn.
    objects: RefCell<HashMap<usize, Vec<CreatedCopy>>>,
}

struct CreatedCopy {
    object: ObjectRef,
    /// The number that its pods carry in their label.
    number: usize,
}

/// Runs until every pod has settled, or until the timeout. `progress` is called with the number of
/// pods that have settled.
pub async fn run(
    workload: &Workload,
    created: &CreatedObjects,
    timeout: Duration,
    progress: impl Fn(usize),
) -> Result<Tracker> {
    let selector = run_id::selector(&created.run);
    let path = format!("/api/v1/pods?labelSelector={}", escape(&selector));
    let mut watch = created.client.watch::<Pod>(&path);
    watch.try_next().await.context("can't list pods")?;

    let permits = Semaphore::new(workload.concurrency as usize);
    let driver = Driver {
        workload,
        created,
        permits: &permits,
        limiter: Limiter::new(workload.rate, 1),
        namespaces: (0..workload.namespaces())
            .map(|_| OnceCell::new())
            .collect(),
        expectations: RefCell::new(Expectations::new()),
        objects: RefCell::default(),
    };
    let observe = async {
        loop {
            let event = match next_event(&mut watch).await {
                Ok(event) => event,
                Err(error) => break error,
            };
            let mut expectations = driver.expectations.borrow_mut();
            expectations.observe(event, Instant::now());
            progress(expectations.tracker.settled());
        }
    };
    tokio::select! {
        // Events come first, because each is timed when it is read.
        biased;
        error = observe => return Err(error).context("can't watch pods"),
        () = sleep(timeout) => {}
        result = driver.create_and_churn() => result?,
    }
    Ok(driver.expectations.into_inner().tracker)
}

impl<'a> Driver<'a> {
    async fn create_and_churn(&self) -> Result<()> {
        let total = self.workload.iterations;
        let churn = &self.workload.churn;
        self.create_iterations(0..total, 0).await?;
        for cycle in 0..churn.cycles {
            sleep(churn.delay).await;
            // Each cycle takes the next iterations in turn, so that all runs do the same.
            let first = cycle * churn.iterations;
            let churned = (first..first + churn.iterations).map(|index| index % total);
            let delete = |iteration| self.delete_iteration(iteration);
            let deletions = stream::iter(churned.clone()).map(Ok);
            deletions
                .try_for_each_concurrent(REQUESTS_IN_FLIGHT, delete)
                .await?;
            self.create_iterations(churned, cycle + 1).await?;
        }
        Ok(())
    }

    /// Creates the iterations, and waits until their pods have settled.
    async fn create_iterations(
        &self,
        iterations: impl Iterator<Item = usize>,
        cycle: usize,
    ) -> Result<()> {
        let create = |iteration| self.create_iteration(iteration, cycle);
        let iterations = stream::iter(iterations).map(Ok);
        iterations
            .try_for_each_concurrent(REQUESTS_IN_FLIGHT, create)
            .await?;
        // All permits are free once all pods have settled.
        let _all = self.permits.acquire_many(self.workload.concurrency).await?;
        Ok(())
    }

    /// Creates one iteration's objects, in the order of the manifests.
    async fn create_iteration(&self, iteration: usize, cycle: usize) -> Result<()> {
        let permit = Rc::new(self.permits.acquire().await?);
        let namespace = self
            .namespace(iteration / self.workload.per_namespace)
            .await?;
        for resolved in &self.workload.templates {
            for replica in 1..=resolved.template.copies {
                let copy = ObjectCopy {
                    resolved,
                    namespace,
                    iteration,
                    replica,
                    cycle,
                };
                let created = self.create_copy(&copy, &permit).await?;
                if self.workload.churn.cycles > 0 {
                    let mut objects = self.objects.borrow_mut();
                    objects.entry(iteration).or_default().push(created);
                }
            }
        }
        Ok(())
    }

    /// Returns the name of the namespace with this index, and creates it if need be.
    async fn namespace(&self, index: usize) -> Result<&str> {
        let create = || {
            let name = format!("{}-{index}", namespace::name(&self.created.run));
            self.created.create_namespace(name)
        };
        Ok(self.namespaces[index].get_or_try_init(create).await?.name())
    }

    async fn create_copy(&self, copy: &ObjectCopy<'_>, permit: &Permit<'a>) -> Result<CreatedCopy> {
        let ResolvedTemplate {
            template,
            collection,
            pods,
        } = copy.resolved;
        let mut body = copy.body();
        let description = copy.describe(&body);
        self.limiter.acquire().await;
        let now = Instant::now();
        let number = self
            .expectations
            .borrow_mut()
            .expect(&description, *pods, permit, now);
        if let Some(pod) = kinds::pod_template(&mut body) {
            pod["metadata"]["labels"][OBJECT_LABEL] = json!(number.to_string());
        }
        let path = collection.path(copy.namespace);
        let result = if collection.namespaced {
            let result = ObjectRef::create(&self.created.client, &path, &body).await;
            result.map_err(Into::into)
        } else {
            self.created.create_cluster_scoped(&path, body).await
        };
        let object = result
            .with_context(|| format!("{}: can't create the {description}", template.origin))?;
        Ok(CreatedCopy { object, number })
    }

    /// Deletes one iteration's objects, and waits until they and their pods have gone.
    async fn delete_iteration(&self, iteration: usize) -> Result<()> {
        let client = &self.created.client;
        let copies = self
            .objects
            .borrow_mut()
            .remove(&iteration)
            .unwrap_or_default();
        for CreatedCopy { object, .. } in copies.iter().rev() {
            self.limiter.acquire().await;
            let result = object.delete(client).await;
            result.with_context(|| format!("can't delete {}", object.path))?;
        }
        for CreatedCopy { object, number } in &copies {
            while self.has_pods(*number)
                || client.get_opt::<IgnoredAny>(&object.path).await?.is_some()
            {
                sleep(DELETION_POLL_INTERVAL).await;
            }
        }
        Ok(())
    }

    fn has_pods(&self, object: usize) -> bool {
        self.expectations.borrow().has_pods(object)
    }
}

/// One object that is to be created from a template.
struct ObjectCopy<'a> {
    resolved: &'a ResolvedTemplate,
    namespace: &'a str,
    iteration: usize,
    replica: usize,
    /// The cycle of churn, or zero for the first creation.
    cycle: usize,
}

impl ObjectCopy<'_> {
    /// The template with its last variables filled in.
    fn body(&self) -> Value {
        let iteration = self.iteration.to_string();
        let replica = self.replica.to_string();
        let values = [iteration.as_str(), replica.as_str(), self.namespace];
        let values = variables::PER_COPY.into_iter().zip(values).collect();
        variables::fill(&self.resolved.template.body, &values)
    }

    /// What to call the object in messages.
    fn describe(&self, body: &Value) -> String {
        let Self {
            namespace,
            iteration,
            replica,
            cycle,
            ..
        } = *self;
        let kind = body["kind"].as_str().unwrap_or_default();
        let name = &body["metadata"]["name"];
        let mut text = format!("{kind} {namespace}/{}", name.as_str().unwrap_or_default());
        // With `generateName`, the object has no name yet.
        if name.is_null() {
            let origin = &self.resolved.template.origin;
            text += &format!("({origin}, iteration {iteration}, copy {replica})");
        }
        if cycle > 0 {
            text += &format!(" in cycle {cycle}");
        }
        text
    }
}
