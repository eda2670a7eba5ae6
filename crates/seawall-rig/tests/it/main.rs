//! The rig starts, steers and removes what it says it does.

mod cluster;
mod orphans;
mod proxy;
mod sentinel;
mod sql;
mod standalone;
