//! A client for etcd, over its JSON gateway. Only control-plane nodes have a certificate for it.
//!
//! Each file adds one group of methods to [`Etcd`], except [`database_file`].

mod client;
pub mod database_file;
pub mod history;
mod kv;
mod lock;
mod members;
mod space;
mod wal;

pub use self::client::Etcd;
pub use self::kv::ABSENT;
pub use self::lock::LockUrgency;
pub use self::members::{Availability, EtcdMember};
pub use self::space::{DatabaseUsage, QuotaReserve};
