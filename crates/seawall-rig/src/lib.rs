//! The seawall-rig crate.
