//! What is particular to Redis and RabbitMQ: their URLs, slow links, stuck queues, lost replicas and workers.

#[path = "../support/mod.rs"]
mod support;

mod rabbitmq;
mod redis;
mod slow_links;
mod workers;
