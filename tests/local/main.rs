//! Tests of the real binary that need no cluster. Every server is on loopback.

#[path = "../common/mod.rs"]
mod common;

mod limits;
mod serve;
mod server;
