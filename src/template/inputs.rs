//! What the templates of one configuration share.

use std::sync::Arc;

use super::files::Files;
use super::variables::Variables;
use crate::config::{Config, Flags};
use crate::input::InputError;

pub struct Inputs {
    pub(super) variables: Variables,
    pub files: Files,
}

impl Inputs {
    pub fn load(config: &Config, flags: &Flags) -> Result<Arc<Self>, InputError> {
        let files = Files::new(flags);
        Ok(Arc::new(Self { variables: Variables::load(config, &files)?, files }))
    }
}
