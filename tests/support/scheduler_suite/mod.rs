//! The scheduler's promises, which hold on every storage.
//!
//! Each storage's tests include this module, and give it a function `run`, which runs a test on a fresh place.

mod failures;
mod many;
mod pages;
mod queues;
mod records;
mod running;

use super::run;
