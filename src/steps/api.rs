//! `api`: there are credentials on disk, and the API says that it is ready.

use std::time::Duration;

use crate::api::Error;
use crate::api::retry::Policy;
use crate::graph::{Assessment, Context, Reader, Reason, Step};

pub const API: &str = "api";
/// How often the credential files are checked for a change. It costs no request.
const CREDENTIAL_CHECK_INTERVAL: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct Api;

impl Step for Api {
    /// The server's address.
    type Observed = Result<String, Error>;
    const RETRY_POLICY: Policy = Policy::PROBE;

    async fn observe(&mut self, reader: &Reader) -> Result<Self::Observed, Reason> {
        Ok(reader.connect().await)
    }

    fn assess(&mut self, server: Self::Observed, context: &Context) -> Assessment {
        let assessment = match server {
            Ok(server) => Assessment::holds(format!("{server} is ready")),
            Err(error) => Reason::from(error).into(),
        };
        assessment.with_recheck(context.now + CREDENTIAL_CHECK_INTERVAL)
    }
}
