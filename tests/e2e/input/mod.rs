//! Files as people bring them, beside the tools that they were written for.

mod emptied;
mod inventories;
mod kubeconfigs;
mod limits;
mod manifests;
mod saved;
mod schema;
mod secrecy;
mod yaml;
