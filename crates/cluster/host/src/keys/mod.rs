//! The keys that encrypt Secrets in etcd and sign service accounts' tokens, and replacing them.
//!
//! Each control-plane node keeps them in a **ring** on its disk, and gets those that it lacks from
//! the other nodes. They never enter etcd. What is in etcd is the **plan**, which says by name
//! which keys to use, and each node's report of how far it has followed that. The hosts carry a
//! change through by themselves, so it goes on after any crash.
//!
//! No Secret becomes unreadable, because of three rules:
//!
//! 1. A key encrypts only after every etcd member's API server can decrypt with it.
//! 2. A key is dropped only after no API server encrypts with it, and etcd holds no Secret that
//!    needs it.
//! 3. A node takes up the plan before its API server starts, and after it has become a member.

pub mod driver;
pub mod exchange;
mod holders;
pub mod keeper;
pub mod plan;
pub mod ring;
mod secrets;
pub mod state;
