//! What may be repeated of a kubelet's or a controller's message.

use crate::input::text;

const MAX_QUOTE_LENGTH: usize = 400;

/// A registry's download links carry their credentials in the query, and runc can quote a variable's value.
pub fn message(words: &str) -> String {
    let mut kept = String::new();
    let mut rest = words.trim();
    if let Some(at) = rest.find("invalid environment variable") {
        return message(rest.split_at(at).0) + " an environment variable is invalid";
    }
    while let Some((before, link)) = rest.split_once("://") {
        let (link, after) = link.split_at(link.find([' ', '"', '\n']).unwrap_or(link.len()));
        let link = link.split('?').next().unwrap_or_default();
        let has_login = |(login, _): &(&str, &str)| !login.contains('/');
        kept +=
            &format!("{before}://{}", link.split_once('@').filter(has_login).map_or(link, |(_, host)| host));
        rest = after;
    }
    kept += rest;
    // Go puts the first cause at the end.
    match kept.get(kept.ceil_char_boundary(kept.len().saturating_sub(MAX_QUOTE_LENGTH / 2))..) {
        Some(end) if kept.len() > MAX_QUOTE_LENGTH => text::clip(&kept, MAX_QUOTE_LENGTH / 2) + end,
        _ => kept,
    }
}

/// A reason is meant to be one word.
pub fn reason(word: &str) -> String {
    text::clip(word, 100)
}

/// The runtime's own words, whichever of the kubelet's wrappings they come in.
pub fn runtime_error(words: &str) -> String {
    let mut rest = words;
    while let Some(inner) = unwrap(rest) {
        rest = inner;
    }
    message(rest)
}

fn unwrap(words: &str) -> Option<&str> {
    let wrappings = [
        ("Back-off pulling image \"", "\""),
        ("Failed to pull image \"", "\""),
        ("failed to pull and unpack image \"", "\""),
        ("failed to resolve reference \"", "\""),
        ("rpc error: ", " desc = "),
        ("Error", ": "),
        ("ErrImagePull", ": "),
        ("Failed to create pod sandbox", ": "),
    ];
    let (_, inner) =
        wrappings.into_iter().find_map(|(opening, end)| words.strip_prefix(opening)?.split_once(end))?;
    Some(inner.trim_start_matches([':', ' ']))
}

/// What follows `Readiness probe failed: `. Unless the kubelet wrote it, it is the container's output.
pub fn probe_result(result: &str) -> Option<String> {
    if let Some(status) = result.strip_prefix("HTTP probe failed with statuscode: ") {
        return Some(format!("HTTP status {}", status.get(..3).filter(|code| code.parse::<u16>().is_ok())?));
    }
    let known = [
        "connection refused",
        "connection reset",
        "no route to host",
        "context deadline exceeded",
        "i/o timeout",
        "timed out",
        "NOT_SERVING",
    ];
    known.into_iter().find(|words| result.contains(words)).map(str::to_owned)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pull_error_reads_the_same_in_each_wrapping() {
        for wrapped in [
            "rpc error: code = NotFound desc = no such tag",
            "Failed to pull image \"a:1\": rpc error: code = NotFound desc = no such tag",
            "Back-off pulling image \"a:1\": ErrImagePull: rpc error: code = NotFound desc = no such tag",
            "Failed to pull image \"a:1\": failed to pull and unpack image \"a:1\": failed to resolve reference \"a:1\": no such tag",
        ] {
            assert_eq!(runtime_error(wrapped), "no such tag");
        }
        assert_eq!(runtime_error("Back-off pulling image \"a:1\""), "");
    }

    #[test]
    fn a_long_message_keeps_both_ends() {
        let kept = message(&format!("first {} last", "é".repeat(1000)));
        assert!(kept.len() <= MAX_QUOTE_LENGTH && kept.starts_with("first") && kept.ends_with("last"));
    }

    #[test]
    fn credentials_and_output_are_left_out() {
        assert_eq!(
            message("Get \"https://u:p@a.test/x@sha256:1?sig=s\": EOF, http://b.test/y@z?t=s too"),
            "Get \"https://a.test/x@sha256:1\": EOF, http://b.test/y@z too"
        );
        assert_eq!(
            message("runc: invalid environment variable \"A=s\""),
            "runc: an environment variable is invalid"
        );
        assert_eq!(
            probe_result("HTTP probe failed with statuscode: 503\nbody: s").unwrap(),
            "HTTP status 503"
        );
        assert_eq!(probe_result("password s: connection refused").unwrap(), "connection refused");
        assert_eq!(probe_result("password s"), None);
    }
}
