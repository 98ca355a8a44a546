//! The type that a table names, as the server serves it.

use std::cell::RefCell;

use crate::api::Error;
use crate::api::resource::ApiResource;
use crate::config::ResourceName;
use crate::graph::{Reason, StepContext};

#[derive(Clone)]
pub struct TypeLookup {
    pub name: ResourceName,
    found: RefCell<Option<ApiResource>>,
}

impl TypeLookup {
    pub fn new(name: &ResourceName) -> Self {
        Self { name: name.clone(), found: name.workload().map(ApiResource::workload).into() }
    }

    pub async fn resource(&self, context: &StepContext) -> Result<ApiResource, Reason> {
        if let Some(found) = self.found.borrow().clone() {
            return Ok(found);
        }
        let found = context.find_type(&self.name.kind).await?;
        self.found.replace(found.clone());
        found.ok_or_else(|| Reason::TypeNotServed { name: self.name.kind.clone() })
    }

    /// Takes the failure of a list. A 404 means that the type's definition has gone, or its version has.
    pub fn explain(&self, error: Error) -> Reason {
        if error.code() == Some(404) && self.name.workload().is_none() {
            self.found.take();
        }
        error.into()
    }
}
