//! Taking over from Debezium or a hand-written outbox, and the features that such a move needs.

#[path = "../support/mod.rs"]
mod support;

mod backfill;
mod debezium;
mod delayed;
mod dispatcher;
mod fixture;
mod formats;
mod health;
mod layouts;
mod libraries;
mod questions;
mod repair;
mod rows;
mod schemas;
mod trigger;
mod values;
