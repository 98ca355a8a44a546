//! The site, as the cluster stores it: numbered generations, the rules for whose files make the next one, and the inventory.
//! `docs/generations.md` says what users see, and `docs/architecture.md` has the formats.

mod content;
mod files;
pub mod generation;
mod head;
pub mod health_record;
pub mod inventory;
pub mod migration;
pub mod parts;
pub mod rules;
pub mod store;
pub mod trial;

pub use content::{COMPANION_PREFIX, Site, SiteStep, companion_of};
pub use files::{Active, Files, LoaderRequest, Readiness};
pub use head::{Generation, Head, LastSeen, Offer, Origin, Parts, RenderedWith};
