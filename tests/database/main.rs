//! The connection to PostgreSQL: slow links, silence, idle connections, several hosts, and names that others control.

#[path = "../support/mod.rs"]
mod support;

mod deadlines;
mod enqueue;
mod failover;
mod flags;
mod search_path;
mod turns;
mod worker_pool;
