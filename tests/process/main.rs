//! Tests of the real `arneb` process, over real sockets and on a real disk.

mod amqp_client;
mod cluster;
mod commands;
mod configuration;
mod connections;
mod consumers;
mod damage;
mod dead_letters;
mod deduplication;
mod durability;
mod exchanges;
mod frames;
mod harness;
mod links;
mod logins;
mod management;
mod migrate;
mod pressure;
mod proxy;
mod queue_types;
mod queues;
mod rabbitmq;
mod retries;
mod routing;
mod tls;
mod volumes;
