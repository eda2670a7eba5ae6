//! The instances. Each life has a runtime of its own, so that it can be killed at any point.

use crate::{
    client::Client,
    history::{Key, Stampede},
    process::Process,
    servers::Servers,
    setup::{Setup, ms},
    world::{KEYS, World},
};
use futures_util::future::join_all;
use parking_lot::Mutex;
use seawall::{Invalidation, Mode};
use std::{sync::Arc, time::Duration};
use tokio::{
    runtime::{Builder, Runtime},
    task::{JoinHandle, spawn_blocking},
    time::{Instant, sleep},
};

/// The name of every instance's threads.
pub const THREAD: &str = "instance";
const CLIENTS: usize = 32;
const KEYS_PER_STAMPEDE: usize = 3;
/// Only a run that has gone wrong waits this long.
pub const PATIENCE: Duration = Duration::from_secs(30);

pub struct Fleet {
    pub world: Arc<World>,
    pub servers: Option<Arc<Servers>>,
    clients: Vec<Arc<Mutex<Client>>>,
    lives: Vec<Mutex<Option<Life>>>,
}

struct Life {
    runtime: Option<Runtime>,
    process: Process,
    clients: Vec<JoinHandle<()>>,
}

impl Drop for Life {
    /// Only a run that panics leaves a runtime here, and an async task may not wait for it.
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

impl Fleet {
    pub async fn start(setup: Setup, operations: u64) -> Self {
        let servers = match setup.redis {
            true => Some(Arc::new(Servers::start(setup.instances).await)),
            false => None,
        };
        let share = |number| (operations + number as u64) / CLIENTS as u64;
        let client = |number| Arc::new(Mutex::new(Client::new(&setup, number, share(number))));
        let fleet = Self {
            world: World::new(setup),
            servers,
            clients: (0..CLIENTS).map(client).collect(),
            lives: (0..setup.instances).map(|_| Mutex::new(None)).collect(),
        };
        join_all(fleet.instances().map(|instance| fleet.revive(instance))).await;
        fleet
    }

    pub fn instances(&self) -> std::ops::Range<usize> {
        0..self.lives.len()
    }

    /// Starts an instance that is dead.
    pub async fn revive(&self, instance: usize) {
        let mut builder = Builder::new_multi_thread();
        let runtime = builder.worker_threads(2).thread_name(THREAD).enable_all();
        let runtime = runtime.build().unwrap();
        let url = self.servers.as_ref().map(|servers| servers.url(instance));
        let starting = Process::start(self.world.clone(), instance, url);
        let process = runtime.spawn(starting).await.unwrap();
        let clients = self.clients.iter().skip(instance).step_by(self.lives.len());
        let clients = clients
            .map(|client| Client::run(client.clone(), process.clone(), self.servers.clone()))
            .map(|client| runtime.spawn(client))
            .collect();
        *self.lives[instance].lock() = Some(Life {
            runtime: Some(runtime),
            process,
            clients,
        });
    }

    /// Stops each of its tasks where it stands, and returns once none is left.
    pub async fn kill(&self, instance: usize) {
        let life = self.lives[instance].lock().take();
        let mut life = life.expect("it is alive");
        let runtime = life.runtime.take();
        spawn_blocking(|| drop(runtime)).await.unwrap();
    }

    /// Runs `task` in an instance. `None` if that is dead or dies first.
    pub fn within<F: Future<Output: Send> + Send + 'static, T: FnOnce(Process) -> F>(
        &self,
        instance: usize,
        task: T,
    ) -> impl Future<Output = Option<F::Output>> + use<F, T> {
        let life = self.lives[instance].lock();
        let task = life
            .as_ref()
            .and_then(|life| Some(life.runtime.as_ref()?.spawn(task(life.process.clone()))));
        async { task?.await.ok() }
    }

    pub fn operations_left(&self) -> u64 {
        self.clients.iter().map(|client| client.lock().left).sum()
    }

    /// `settled`: no fault or clear is in force, and the fleet's epoch will not change.
    pub async fn stampede(&self, settled: bool) {
        let began = self.world.now();
        let undisturbed = settled && self.all_reach_redis().await;
        let keys: Vec<_> = {
            let stampedes = &mut self.world.history().stampedes;
            let first = KEYS + (stampedes.len() * KEYS_PER_STAMPEDE) as Key;
            let keys: Vec<_> = (first..).take(KEYS_PER_STAMPEDE).collect();
            stampedes.push(Stampede {
                keys: keys.clone(),
                began,
                undisturbed,
            });
            keys
        };
        let readers = self.instances().flat_map(|instance| {
            let read = move |&key| {
                self.within(instance, move |process| async move {
                    process.lookup(key).await;
                })
            };
            keys.iter().chain(&keys).map(read)
        });
        join_all(readers).await;
    }

    /// Setting the mode that is in force changes nothing, but exchanges the epoch with Redis.
    pub async fn all_reach_redis(&self) -> bool {
        let reaches = |process: Process| async move {
            process.cache.set_mode(Mode::Normal).await == Invalidation::Confirmed
                && process.log_is_empty()
        };
        let answers = join_all(self.instances().map(|n| self.within(n, reaches))).await;
        answers.into_iter().all(|answer| answer == Some(true))
    }

    /// Call with no fault in force. Lets the clients finish and the logs drain, and ends the fleet.
    pub async fn stop(&self) {
        let give_up = Instant::now() + PATIENCE;
        for (instance, life) in self.lives.iter().enumerate() {
            let (process, clients) = {
                let mut life = life.lock();
                let life = life.as_mut().expect("it is alive");
                (life.process.clone(), std::mem::take(&mut life.clients))
            };
            tokio::time::timeout_at(give_up, join_all(clients))
                .await
                .expect("a call never returned");
            while !process.log_is_empty() {
                if Instant::now() > give_up {
                    self.world.history().undelivered.push(process.id);
                    break;
                }
                sleep(ms(5)).await;
            }
            self.kill(instance).await;
        }
    }
}
