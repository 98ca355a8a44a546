//! `api`: there are credentials on disk, and the API says that it is ready.

use std::time::Duration;

use crate::api::retry::Policy;
use crate::graph::{Decision, Reason, Step, StepContext};

/// How often the credential files are checked for a change. It costs no request.
const CREDENTIAL_CHECK_INTERVAL: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct Api;

impl Step for Api {
    const RETRY_POLICY: Policy = Policy::PROBE;

    async fn decide(&self, context: &StepContext) -> Result<Decision, Reason> {
        context.recheck_in(CREDENTIAL_CHECK_INTERVAL);
        Ok(Decision::Holds(format!("{} is ready", context.connect().await?)))
    }
}
