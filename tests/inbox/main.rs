//! The consumer's side: the inbox's SQL, workers as real processes on each broker, and their commands.

#[path = "../support/mod.rs"]
mod support;

mod child;
mod claims;
mod crashes;
mod effects;
mod embedded;
mod failures;
mod handlers;
mod producers;
mod publish;
mod retention;
mod scene;
mod tail;
mod workers;
