//! Checks the types in each ValidatingAdmissionPolicy's CEL expressions, and warns in its status.
//!
//! The API server has compiled each expression already, but without knowing the type of `object`
//! or `params`. This controller checks it again for each kind that the policy matches. The warnings
//! are only advice: they don't change what the policy admits.
//!
//! | Module | Job |
//! |---|---|
//! | [`kinds`] | Finds the kinds that a policy matches, and fetches their OpenAPI schemas |
//! | [`schema`] | The CEL types that a schema stands for |
//! | [`environment`] | The variables that an expression may use |
//! | [`types`] | CEL's types, and which of them go together |
//! | [`functions`] | The signatures of CEL's and Kubernetes' functions |
//! | [`checker`] | Finds the type errors in one expression |
//! | [`plan`] | The warnings of a whole policy |

#![deny(clippy::indexing_slicing)]

mod checker;
mod environment;
mod functions;
mod kinds;
mod plan;
mod schema;
mod types;

use std::rc::Rc;

use crate::cache::resource::VALIDATING_ADMISSION_POLICIES;
use crate::cache::{Object, Typed};
use crate::engine::Context;
use crate::error::{Error, Result, ignore_not_found};
use crate::views::validating_admission_policy::{Policy, TypeChecking};

/// The parser recurses, and an expression may be nested 250 deep. Unused pages take no memory.
const STACK_BYTES: usize = 64 << 20;

pub fn start(cx: &Rc<Context>) {
    cx.enqueue_on_change(VALIDATING_ADMISSION_POLICIES);
    // One at a time, because each holds the schemas of whole API groups.
    cx.run_keys_serially(
        async |cx, key| match cx.cache.get(VALIDATING_ADMISSION_POLICIES, key) {
            Some(object) => reconcile(cx, &object).await,
            None => Ok(()),
        },
    );
}

async fn reconcile(cx: &Context, object: &Rc<Object>) -> Result {
    let policy = Typed::<Policy>::new(object)?;
    if object.generation <= policy.status.observed_generation {
        return Ok(());
    }
    let kinds = kinds::fetch(cx, &policy.spec).await?;
    let spec = policy.spec.clone();
    let expression_warnings = on_own_thread(move || plan::warnings(&spec, &kinds)).await?;
    let update = policy.edit(|policy| {
        policy.status.observed_generation = object.generation;
        policy.status.type_checking = Some(TypeChecking {
            expression_warnings,
        });
    });
    match update {
        Some(update) => ignore_not_found(cx.update_by_patch(&update, "/status").await),
        None => Ok(()),
    }
}

/// A large policy takes seconds to check, and all other controllers share this thread.
async fn on_own_thread<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    let (sender, receiver) = tokio::sync::oneshot::channel();
    let thread = std::thread::Builder::new().stack_size(STACK_BYTES);
    thread
        .spawn(move || _ = sender.send(work()))
        .map_err(Error::controller)?;
    receiver.await.map_err(Error::controller)
}
