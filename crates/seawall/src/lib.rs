//! The seawall crate.
