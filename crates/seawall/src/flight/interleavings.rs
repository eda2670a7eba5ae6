//! One key's flights under many of the orders in which threads can join and finish them.

use super::{Demand, Flights, Joined, Landing};
use crate::{
    Lookup, Source,
    sync::scheduled::{TheKey, explore, race, switch},
};
use parking_lot::Mutex;
use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicU32, Ordering::SeqCst},
};

/// What a flight answers: the version of the row that it read, and the demand that it met.
type Answer = (u32, Demand);

struct World {
    flights: Flights<TheKey, Answer>,
    row: AtomicU32,
    flying: AtomicBool,
    /// Where each reader waits, and the least that it may be given.
    readers: Mutex<Vec<(Arc<Landing<Answer>>, Answer)>>,
}

impl World {
    fn write_and_read(&self, demand: Demand) {
        let written = self.row.fetch_add(1, SeqCst) + 1;
        let (landing, mut flight) = match self.flights.join(&TheKey, demand).unwrap() {
            Joined::First(landing) => (landing.clone(), Some((landing, demand))),
            Joined::Next { landing, .. } => (landing, None),
            Joined::Needless => return assert_eq!(demand, Demand::Ahead),
        };
        self.readers.lock().push((landing, (written, demand)));
        while let Some((landing, demand)) = flight {
            assert!(!self.flying.swap(true, SeqCst), "two flights at once");
            let answer = Arc::new((self.row.load(SeqCst), demand));
            switch();
            let answer = Lookup::uncached(Some(answer), Source::Origin);
            assert!(landing.outcome.set(Ok(answer)).is_ok(), "it flew twice");
            self.flying.store(false, SeqCst);
            flight = self.flights.finish(&TheKey);
        }
    }
}

#[test]
fn every_reader_is_answered_by_a_lone_flight_that_began_after_it() {
    explore(|| {
        let world = Arc::new(World {
            flights: Flights::new(),
            row: AtomicU32::new(0),
            flying: AtomicBool::new(false),
            readers: Mutex::default(),
        });
        let read = |world: &World| world.write_and_read(Demand::Read);
        let refresh = |world: &World| world.write_and_read(Demand::Force);
        let renew = |world: &World| world.write_and_read(Demand::Ahead);
        race(&world, &[read, read, refresh, renew]);

        for (landing, least) in world.readers.lock().iter() {
            let outcome = landing.outcome.get().expect("a reader was stranded");
            let answer = *outcome.clone().unwrap().value.unwrap();
            assert!(answer.0 >= least.0 && answer.1 >= least.1);
        }
        let afterwards = world.flights.join(&TheKey, Demand::Read);
        assert!(matches!(afterwards, Ok(Joined::First(_))));
    });
}
