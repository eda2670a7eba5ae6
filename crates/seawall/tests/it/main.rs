//! The library's tests, through its public API and against a real Redis.

mod reading;
mod shop;
