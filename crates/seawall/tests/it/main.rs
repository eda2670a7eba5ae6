//! The library's tests, through its public API and against a real Redis.

mod age;
mod avalanche;
mod bad_keys;
mod breakdown;
mod budget;
mod clearing;
mod delays;
mod filters;
mod flights;
mod floods;
mod gate;
mod holds;
mod memory;
mod modes;
mod neighbours;
mod nesting;
mod promises;
mod queued;
mod raw;
mod reading;
mod records;
mod removals;
mod scene;
mod shop;
mod token;
mod warming;
