//! The locks and atomics of flights and L1. Unit tests get ones at which `shuttle` switches threads.

#[cfg(test)]
pub(crate) mod scheduled;

#[cfg(test)]
pub(crate) use scheduled::{AtomicU32, AtomicU64, Mutex, RwLock};
#[cfg(not(test))]
pub(crate) use {
    parking_lot::{Mutex, RwLock},
    std::sync::atomic::{AtomicU32, AtomicU64},
};
