//! Objects as the API sends them, and the part of each that we keep.

pub mod machineset;
pub mod node;
pub mod object;
pub mod openshift;
pub mod outline;
pub mod pod;
