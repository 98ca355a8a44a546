//! The type that a table names, as the server serves it.

use crate::api::Error;
use crate::api::resource::ApiResource;
use crate::config::ResourceName;
use crate::graph::{Reader, Reason, ReasonKind};

#[derive(Clone)]
pub struct TypeLookup {
    pub name: ResourceName,
    found: Option<ApiResource>,
}

impl TypeLookup {
    pub fn new(name: &ResourceName) -> Self {
        Self { name: name.clone(), found: name.workload().map(ApiResource::workload) }
    }

    pub async fn find(&mut self, reader: &Reader) -> Result<Option<ApiResource>, Reason> {
        if self.found.is_some() {
            return Ok(self.found.clone());
        }
        let search = reader.search_type(&self.name.kind).await?;
        self.found = search.found;
        match search.failure {
            // Nothing says that the type belongs to the group that is down.
            Some((api_version, error)) if error.code() == Some(503) && !self.name.kind.contains('.') => {
                let cause = type_not_served(&self.name).cause.clone();
                Err(no_such_type(format!("{cause}, unless it is in {api_version}, which does not answer")))
            }
            Some((_, error)) => Err(error.into()),
            None => Ok(self.found.clone()),
        }
    }

    /// Takes the failure of a list. A 404 means that the type's definition has gone, or its version has.
    pub fn forget_if_gone(&mut self, error: &Error) {
        if error.code() == Some(404) && self.name.workload().is_none() {
            self.found = None;
        }
    }
}

pub fn type_not_served(name: &ResourceName) -> Reason {
    no_such_type(format!("the server has no resource type {:?} yet", name.kind))
}

/// No watch tells of a new type, so the step is tried again with backoff.
pub fn no_such_type(cause: String) -> Reason {
    ReasonKind::Failed.reason("type-not-served", cause, "install its definition, or correct its name")
}
