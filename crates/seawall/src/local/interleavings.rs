//! L1 under many of the orders in which threads can reach it.

use super::{Entry, Hit, Loaded, Local, front::SAMPLE_EVERY};
use crate::{
    clock::Time,
    sync::{
        AtomicU32,
        scheduled::{TheKey, explore, race},
    },
};
use std::{
    sync::{
        Arc,
        atomic::{self, Ordering::SeqCst},
    },
    time::Duration,
};

/// The versions of the key's row.
const OLD: u32 = 0;
const NEW: u32 = 1;

const TTL: Duration = Duration::from_secs(100);

struct World {
    local: Local<TheKey, u32>,
    /// What a read of Redis would return.
    row: AtomicU32,
    renewals: atomic::AtomicU32,
}

fn world() -> Arc<World> {
    Arc::new(World {
        local: Local::new(1 << 20, Arc::default()),
        row: AtomicU32::new(OLD),
        renewals: 0.into(),
    })
}

fn entry(value: Option<u32>) -> Entry<u32> {
    let loaded = Loaded {
        value: value.map(Arc::new),
        loaded_at: Time(0),
        fresh_until: Time(0) + TTL,
        held: false,
        version: Default::default(),
    };
    Entry::new(loaded, Time(0), TTL, 4)
}

impl World {
    fn read_through(&self) {
        let ticket = self.local.ticket(&TheKey);
        let row = self.row.load(SeqCst);
        self.local.insert(TheKey, entry(Some(row)), ticket);
    }

    fn renew(&self) {
        let first = self.local.begin_renewal(&TheKey, Time(0) + TTL * 19 / 20);
        self.renewals.fetch_add(first.into(), SeqCst);
    }

    fn assert_no_old_hit(&self) {
        let hit = self.local.get(&TheKey).and_then(|it| it.loaded.value);
        assert_ne!(hit.as_deref(), Some(&OLD));
    }

    fn assert_no_old_copy(&self) {
        self.assert_no_old_hit();
        let copy = self.local.copy(&TheKey).and_then(|it| it.value);
        assert_ne!(copy.as_deref(), Some(&OLD));
    }
}

#[test]
fn nothing_that_was_on_its_way_outlives_a_void() {
    explore(|| {
        let world = world();
        let write = |world: &World| {
            world.row.store(NEW, SeqCst);
            world.local.void(&TheKey);
            world.assert_no_old_copy();
        };
        race(&world, &[World::read_through, World::read_through, write]);
        world.assert_no_old_copy();
    });
}

#[test]
fn nothing_that_was_on_its_way_outlives_a_clear() {
    explore(|| {
        let world = world();
        let clear = |world: &World| {
            world.row.store(NEW, SeqCst);
            world.local.void_all();
            world.assert_no_old_copy();
        };
        race(&world, &[World::read_through, clear]);
        world.assert_no_old_copy();
    });
}

#[test]
fn nothing_that_was_read_before_a_reconnection_is_a_hit_after_it() {
    explore(|| {
        let world = world();
        let reconnect = |world: &World| {
            world.row.store(NEW, SeqCst);
            world.local.expire_all(false);
            world.assert_no_old_hit();
        };
        race(&world, &[World::read_through, reconnect]);
        world.assert_no_old_hit();
    });
}

#[test]
fn a_read_of_the_older_record_never_replaces_a_fill() {
    explore(|| {
        let world = world();
        let fill = |world: &World| {
            let ticket = world.local.ticket(&TheKey);
            world.row.store(NEW, SeqCst);
            world.local.replace(TheKey, entry(Some(NEW)), ticket);
        };
        race(&world, &[World::read_through, fill]);
        world.assert_no_old_copy();
        assert!(world.local.has(&TheKey));
    });
}

#[test]
fn a_renewal_never_brings_a_voided_entry_back() {
    explore(|| {
        let world = world();
        world.read_through();
        let write_and_read = |world: &World| {
            world.row.store(NEW, SeqCst);
            world.local.void(&TheKey);
            world.read_through();
        };
        race(&world, &[World::renew, write_and_read]);
        world.assert_no_old_copy();
    });
}

#[test]
fn one_of_several_hits_starts_the_renewal() {
    explore(|| {
        let world = world();
        world.read_through();
        race(&world, &[World::renew as fn(&World); 3]);
        assert_eq!(world.renewals.load(SeqCst), 1);
    });
}

#[test]
fn a_key_is_never_both_present_and_absent() {
    explore(|| {
        let world = world();
        let find_absent = |world: &World| {
            let ticket = world.local.ticket(&TheKey);
            world.local.insert(TheKey, entry(None), ticket);
        };
        race(&world, &[World::read_through, find_absent]);
        assert_eq!(world.local.entries(), 1);
    });
}

#[test]
fn the_last_switch_of_mode_stands() {
    fn switch_to<const MODE: u32>(world: &World) {
        world.row.store(MODE, SeqCst);
        world.local.set_enabled(|| world.row.load(SeqCst) == NEW);
    }
    explore(|| {
        let world = world();
        world.read_through();
        race(&world, &[switch_to::<OLD>, switch_to::<NEW>]);
        let enabled = world.row.load(SeqCst) == NEW;
        assert_eq!(world.local.get(&TheKey).is_some(), enabled);
    });
}

/// `shuttle`'s threads share one real thread, and so one front: only one of them may hit.
#[test]
fn a_threads_own_copy_never_outlives_a_change() {
    fn hit(world: &World) -> Option<u32> {
        match world.local.hit(&TheKey, Time(0), |it| it.value.clone()) {
            Hit::Fresh(value) => value.map(|value| *value),
            Hit::Due | Hit::Miss => None,
        }
    }
    let void: fn(&World) = |world| world.local.void(&TheKey);
    let reload: fn(&World) = |world| {
        world.row.store(NEW, SeqCst);
        world.read_through();
    };
    for change in [void, reload] {
        explore(move || {
            let world = world();
            world.read_through();
            // The next hit is the one that makes the copy.
            (1..2 * SAMPLE_EVERY).for_each(|_| assert_eq!(hit(&world), Some(OLD)));
            race(&world, &[|world| _ = hit(world), change]);
            assert_ne!(hit(&world), Some(OLD));
        });
    }
}
