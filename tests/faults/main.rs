//! What each failure does, and how the relay recovers: the real binary against real servers.

#[path = "../support/mod.rs"]
mod support;

mod databases;
mod fan_out;
mod handlers;
mod holds;
mod hosting;
mod isolation;
mod marks;
mod mistakes;
mod races;
mod rejections;
mod retention;
mod routes;
mod scene;
mod stranded;
mod takeover;
mod unavailable;
