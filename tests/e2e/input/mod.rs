//! Files as people bring them, beside the tools that they were written for.

mod kubeconfigs;
mod manifests;
mod schema;
mod yaml;
