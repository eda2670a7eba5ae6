//! The seawall-sql crate.
