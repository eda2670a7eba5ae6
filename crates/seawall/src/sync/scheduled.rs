//! Runs real code under many thread schedules.
//!
//! `shuttle`'s own locks panic outside its scheduler. These are the real ones, with a point around
//! each step at which it may switch threads, so every other unit test can use them too.

use crate::Key;
use shuttle::{Runner, scheduler::RandomScheduler};
use std::{
    cell::Cell,
    hash::{Hash, Hasher},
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

/// The one key of a test. Hashing it switches threads, which puts a point before each step on
/// `quick_cache`'s maps as well.
#[derive(Clone, PartialEq, Eq)]
pub struct TheKey;

impl Hash for TheKey {
    fn hash<H: Hasher>(&self, _: &mut H) {
        switch();
    }
}

impl Key for TheKey {
    fn write(&self, _: &mut String) {}

    fn parse(_: &str) -> Option<Self> {
        Some(Self)
    }
}

#[derive(Default)]
pub struct Mutex<T>(parking_lot::Mutex<T>);

/// Fields are dropped in order, so the switch comes after the unlock.
pub struct MutexGuard<'a, T> {
    guard: parking_lot::MutexGuard<'a, T>,
    _then: SwitchOnDrop,
}

struct SwitchOnDrop;

impl Drop for SwitchOnDrop {
    fn drop(&mut self) {
        switch();
    }
}

impl<T> Mutex<T> {
    pub fn new(value: T) -> Self {
        Self(parking_lot::Mutex::new(value))
    }

    pub fn lock(&self) -> MutexGuard<'_, T> {
        switch();
        while EXPLORING.get() && self.0.is_locked() {
            shuttle::thread::yield_now();
        }
        MutexGuard {
            guard: self.0.lock(),
            _then: SwitchOnDrop,
        }
    }
}

impl<T> Deref for MutexGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.guard
    }
}

impl<T> DerefMut for MutexGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.guard
    }
}

#[derive(Default)]
pub struct AtomicU32(std::sync::atomic::AtomicU32);

impl AtomicU32 {
    pub fn new(value: u32) -> Self {
        Self(value.into())
    }

    pub fn load(&self, order: Ordering) -> u32 {
        switch();
        self.0.load(order)
    }

    pub fn store(&self, value: u32, order: Ordering) {
        switch();
        self.0.store(value, order);
    }
}
