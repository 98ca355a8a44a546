//! `api`: there are credentials on disk, and the API says that it is ready.

use std::time::Duration;

use crate::api::Error;
use crate::api::retry::Pace;
use crate::graph::{Decision, Step, View};

/// How often the credential files are checked for a change. It costs no request.
const FILE_CHECK: Duration = Duration::from_secs(2);

pub struct Api;

impl Step for Api {
    const PACE: Pace = Pace::Eager;

    async fn decide(&self, view: &View) -> Result<Decision, Error> {
        view.depend_on(view.cluster.doubt.clone());
        view.recheck_in(FILE_CHECK);
        Ok(Decision::Satisfied(format!("{} is ready", view.cluster.connect().await?.client.server)))
    }
}
