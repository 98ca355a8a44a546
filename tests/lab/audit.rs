//! What the API server's audit log says was sent to it.

use std::fs;

use serde_json::Value;

use super::{EVENTS, Lab, NODES, RECORDS, wait_for};

impl Lab {
    /// The server's own record of the requests so far, oldest first.
    pub fn audit(&self) -> Vec<Value> {
        let marker = format!("/version?marker={}", fastrand::u64(..));
        self.get(&marker);
        let log = wait_for("the audit log", || {
            fs::read_to_string(self.sandbox.path("audit.log")).ok().filter(|log| log.contains(&marker))
        });
        let entries = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        // A watch is logged when it starts and when it ends.
        entries.filter(|entry| entry["verb"] != "watch" || entry["stage"] == "ResponseStarted").collect()
    }

    pub fn clear_audit(&self) {
        self.audit();
        fs::File::options().write(true).open(self.sandbox.path("audit.log")).unwrap().set_len(0).unwrap();
    }

    /// nodestrap's requests so far, as `verb uri`.
    pub fn requests(&self) -> Vec<String> {
        let ours = self
            .audit()
            .into_iter()
            .filter(|entry| entry["userAgent"].as_str().is_some_and(|agent| agent.starts_with("nodestrap/")));
        ours.map(|entry| {
            format!("{} {}", entry["verb"].as_str().unwrap(), entry["requestURI"].as_str().unwrap())
        })
        .collect()
    }

    /// A dry run is none.
    pub fn writes_and_events(&self) -> Vec<String> {
        let reads =
            |request: &String| ["get ", "list ", "watch "].iter().any(|verb| request.starts_with(verb));
        self.requests()
            .into_iter()
            .filter(|request| !reads(request) && !request.contains("dryRun=All"))
            .collect()
    }

    /// Without the Events: each trails the write that it tells of, so it may come after ready.
    pub fn writes(&self) -> Vec<String> {
        self.writes_and_events().into_iter().filter(|write| !write.contains(EVENTS)).collect()
    }

    /// Those that go neither to a node nor to the site's Secrets.
    pub fn object_writes(&self) -> Vec<String> {
        let is_other = |write: &String| [NODES, RECORDS].iter().any(|part| write.contains(part));
        self.writes().into_iter().filter(|write| !is_other(write)).collect()
    }
}
