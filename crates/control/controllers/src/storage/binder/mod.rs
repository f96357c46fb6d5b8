//! Binds claims to volumes, and releases a volume whose claim is gone. A key with a namespace is a
//! claim's.
//!
//! The volume is written first, at the version that was seen to be free, so no two claims can get
//! it. Each later step follows from the objects alone, so a binding that was cut short is finished
//! by the next look.

#![deny(clippy::arithmetic_side_effects)]

mod claims;
mod index;
mod volumes;

use std::cell::RefCell;

use self::index::Index;
use crate::engine::*;

pub fn start(cx: &Rc<Context>) {
    let index = Rc::new(RefCell::new(Index::default()));
    let (by_claim, by_volume, by_class) = (index.clone(), index.clone(), index.clone());
    cx.on(CLAIMS, move |cx, change| {
        cx.wake(change.object.key.clone());
        let volumes = by_claim
            .borrow_mut()
            .update_claim(change.old.map(Rc::as_ref), change.new.map(Rc::as_ref));
        volumes.into_iter().for_each(|volume| cx.wake(volume));
    });
    cx.on(VOLUMES, move |cx, change| {
        cx.wake(change.object.key.clone());
        let claims = by_volume
            .borrow_mut()
            .update_volume(change.old.map(Rc::as_ref), change.new.map(Rc::as_ref));
        claims.into_iter().for_each(|claim| cx.wake(claim));
    });
    cx.on(CLASSES, move |cx, _| {
        by_class
            .borrow()
            .open_claims()
            .for_each(|claim| cx.wake(claim.clone()))
    });
    cx.run_in_turn(async move |cx, key| {
        match (cx.store.get(CLAIMS, key), cx.store.get(VOLUMES, key)) {
            (Some(claim), _) => claims::settle(cx, &index, &claim).await,
            (_, Some(volume)) => {
                volumes::settle(cx, &volume).await?;
                claims::offer(cx, &index, &volume).await
            }
            _ => Ok(()),
        }
    });
}
