//! The built binary against real control planes. See docs/testing.md.

#[path = "../lab/mod.rs"]
mod lab;
#[path = "../model/mod.rs"]
mod model;

mod admission;
mod apply;
mod awaited_files;
mod blocking;
mod bootstrap;
mod compatibility;
mod configuration;
mod conformance;
mod credentials;
mod debug_log;
mod diagnosis;
mod explain;
mod faults;
mod fights;
mod first_boot;
mod fleet;
mod guards;
mod health;
mod heartbeat;
mod helm;
mod import;
mod infra;
mod input;
mod inventories;
mod jsonpath;
mod load;
mod machinesets;
mod manifests;
mod manual;
mod metrics;
mod overlays;
mod ownership;
mod patches;
mod programs;
mod proxies;
mod reloads;
mod removals;
mod replaced;
mod rivals;
mod rules;
mod scheduler;
mod schema;
mod secrecy;
mod service;
mod sites;
mod templates;
mod tooling;
mod truth;
mod units;
mod wait_order;
mod waits;
