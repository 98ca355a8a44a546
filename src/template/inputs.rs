//! What the templates of one configuration share.

use std::sync::Arc;

use super::files::Files;
use super::variables::Variables;

pub struct Inputs {
    pub(super) variables: Variables,
    pub files: Arc<Files>,
}
