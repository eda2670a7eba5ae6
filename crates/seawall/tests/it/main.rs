//! The library's tests, through its public API and against a real Redis.

mod age;
mod clearing;
mod delays;
mod flights;
mod holds;
mod memory;
mod neighbours;
mod promises;
mod queued;
mod raw;
mod reading;
mod records;
mod removals;
mod scene;
mod shop;
mod token;
