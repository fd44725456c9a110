//! Tests of the library and the binary that need no other service.

#[path = "../support/mod.rs"]
mod support;

mod access;
mod actors;
mod client;
mod damage;
mod disk;
mod documents;
mod fold;
mod fold_crash;
mod fold_pipe;
mod format;
mod format_2;
mod http;
mod input;
mod job_crash;
mod limits;
mod logs;
mod many_jobs;
mod migration;
mod pages;
mod power;
#[path = "../../src/probe.rs"]
mod probe;
mod processors;
mod queues;
mod scheduler;
mod settings;
mod slow_clients;
