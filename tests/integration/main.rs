//! Tests that run the real binary. They share one crate, so that they link once.

mod architecture;
mod broker;
mod coordinator;
mod dev;
mod resources;
pub mod support;
