//! Runs real code under many thread schedules.
//!
//! `shuttle`'s own locks panic outside its scheduler. These are the real ones, with a point around
//! each step at which it may switch threads, so every other unit test can use them too.

use crate::Key;
use shuttle::{Runner, scheduler::RandomScheduler};
use std::{
    cell::Cell,
    ops::{Deref, DerefMut},
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

const SCHEDULES: usize = 3000;

thread_local! {
    /// `shuttle` runs all of a test's threads on the test's own.
    static EXPLORING: Cell<bool> = const { Cell::new(false) };
}

/// Runs `test` under the same random schedules each time. A failure prints its schedule.
pub fn explore(test: impl Fn() + Send + Sync + 'static) {
    let mut config = shuttle::Config::new();
    config.stack_size = 1 << 18;
    EXPLORING.set(true);
    Runner::new(RandomScheduler::new_from_seed(1, SCHEDULES), config).run(test);
    EXPLORING.set(false);
}

/// Runs each of `threads` on `shared`, all at once, and waits for them.
pub fn race<T: Send + Sync + 'static>(shared: &Arc<T>, threads: &[fn(&T)]) {
    let spawn = |&thread: &fn(&T)| {
        let shared = shared.clone();
        shuttle::thread::spawn(move || thread(&shared))
    };
    let running: Vec<_> = threads.iter().map(spawn).collect();
    running.into_iter().for_each(|it| it.join().unwrap());
}

/// Another thread may run here.
pub fn switch() {
    if EXPLORING.get() && !std::thread::panicking() {
        shuttle::thread::sleep(Duration::ZERO);
    }
}

/// The one key of a test.
#[derive(Clone, Hash, PartialEq, Eq)]
pub struct TheKey;

impl Key for TheKey {
    fn write(&self, _: &mut String) {}

    fn parse(_: &str) -> Option<Self> {
        Some(Self)
    }
}

/// Fields are dropped in order, so the switch comes after the unlock.
pub struct Guard<G>(G, SwitchOnDrop);

struct SwitchOnDrop;

impl Drop for SwitchOnDrop {
    fn drop(&mut self) {
        switch();
    }
}

impl<G: Deref> Deref for Guard<G> {
    type Target = G::Target;

    fn deref(&self) -> &G::Target {
        &self.0
    }
}

impl<G: DerefMut> DerefMut for Guard<G> {
    fn deref_mut(&mut self) -> &mut G::Target {
        &mut self.0
    }
}

/// Never blocks while exploring, because the lock's holder runs on this same thread.
fn acquire<G>(is_taken: impl Fn() -> bool, lock: impl FnOnce() -> G) -> Guard<G> {
    switch();
    while EXPLORING.get() && is_taken() {
        shuttle::thread::yield_now();
    }
    Guard(lock(), SwitchOnDrop)
}

#[derive(Default)]
pub struct Mutex<T>(parking_lot::Mutex<T>);

impl<T> Mutex<T> {
    pub fn new(value: T) -> Self {
        Self(value.into())
    }

    pub fn lock(&self) -> Guard<parking_lot::MutexGuard<'_, T>> {
        acquire(|| self.0.is_locked(), || self.0.lock())
    }
}

pub struct RwLock<T>(parking_lot::RwLock<T>);

impl<T> RwLock<T> {
    pub fn new(value: T) -> Self {
        Self(value.into())
    }

    pub fn read(&self) -> Guard<parking_lot::RwLockReadGuard<'_, T>> {
        acquire(|| self.0.is_locked_exclusive(), || self.0.read())
    }

    pub fn write(&self) -> Guard<parking_lot::RwLockWriteGuard<'_, T>> {
        acquire(|| self.0.is_locked(), || self.0.write())
    }
}

macro_rules! atomic {
    ($name:ident, $integer:ty) => {
        pub struct $name(std::sync::atomic::$name);

        impl $name {
            pub fn new(value: $integer) -> Self {
                Self(value.into())
            }

            pub fn load(&self, order: Ordering) -> $integer {
                switch();
                self.0.load(order)
            }

            pub fn store(&self, value: $integer, order: Ordering) {
                switch();
                self.0.store(value, order);
            }
        }
    };
}
atomic!(AtomicU32, u32);
atomic!(AtomicU64, u64);
