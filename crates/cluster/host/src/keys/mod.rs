//! Replacing the keys that encrypt Secrets in etcd and sign service account tokens.
//!
//! Each control-plane node keeps the keys in a **key ring** on its disk (`pki/key_ring.rs`), and
//! fetches any that it lacks from the other nodes ([`exchange`]). The keys never enter etcd. etcd
//! holds the **key plan** (`state/key_plan/`), which names the keys to use, and each node's report
//! of how far it has followed the plan.
//!
//! `plimsoll certs` only edits the plan and watches ([`rotator`]). The hosts carry the change
//! through ([`reconciler`]), so it continues after any crash.
//!
//! Three rules ensure that no Secret becomes unreadable:
//!
//! 1. A key encrypts only after the API server beside every etcd member can decrypt with it.
//! 2. A key is dropped only after no API server encrypts with it, and etcd holds no Secret that
//!    needs it.
//! 3. A node applies the plan after its etcd member has joined, and before its API server starts.

pub mod exchange;
pub mod reconciler;
pub mod rotator;
mod secrets;
pub mod status;
mod token_holders;
