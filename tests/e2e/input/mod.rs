//! Files as people bring them, beside the tools that they were written for.

mod manifests;
mod yaml;
