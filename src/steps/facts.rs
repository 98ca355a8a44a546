//! `facts`: the templates have been rendered with what kubeadm's ConfigMap says now.
//!
//! This step only checks. While it does not hold, the files make no generation, and the loader renders them anew.

use std::rc::Rc;

use super::placeholder::rendering;
use crate::api::wire::object::Object;
use crate::graph::{Assessment, Context, Reader, Reason, ReasonKind, Step};
use crate::input::{InputError, text};
use crate::template::facts::{self, Used};

pub const FACTS: &str = "facts";

/// It has the facts that the templates used, or `None` if they were rendered with samples.
#[derive(Clone)]
pub struct ClusterFacts(pub Option<Used>);

pub fn render_failed(error: &InputError) -> Reason {
    ReasonKind::Blocked
        .reason("render-failed", error.to_string(), "fix the cause, and reload")
        .withholding(error.withheld.as_ref())
}

impl Step for ClusterFacts {
    type Observed = Option<Rc<Object>>;

    async fn observe(&mut self, reader: &Reader) -> Result<Self::Observed, Reason> {
        Ok(reader.watch(&facts::address().query()).await?.pop())
    }

    fn assess(&mut self, configmap: Self::Observed, context: &Context) -> Assessment {
        match (configmap.map(|configmap| facts::read(&configmap)), &self.0) {
            // It is still the same cluster, and what was rendered for it must stay guarded.
            (None, Some(used)) if context.has_held => Assessment::holds(describe(used)),
            (None, _) => Reason::object_absent(&facts::address()).into(),
            (Some(Err(error)), _) => render_failed(&error).into(),
            (Some(Ok(facts)), Some(used)) if used.are_among(&facts) => Assessment::holds(describe(used)),
            (Some(Ok(_)), _) => context.loader_reason.clone().unwrap_or_else(rendering).into(),
        }
    }
}

fn describe(Used(used): &Used) -> String {
    let facts =
        used.iter().map(|(name, value)| format!("{name} is {}", value.as_deref().unwrap_or("not set")));
    text::join(facts, ", ")
}
