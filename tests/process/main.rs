//! Tests of the real `arneb` process, over real sockets and on a real disk.

mod amqp_client;
mod cluster;
mod commands;
mod configuration;
mod connections;
mod consumers;
mod damage;
mod dead_letters;
mod durability;
mod frames;
mod harness;
mod management;
mod migrate;
mod pressure;
mod proxy;
mod queue_types;
mod queues;
mod rabbitmq;
mod routing;
mod tls;
mod volumes;
