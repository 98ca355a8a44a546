//! What a finding holds, and commands that are safe to paste.

use serde::Serialize;

use crate::diagnosis::Cause;
use crate::input::text;
use crate::scheduling::label::is_word;
use crate::scheduling::pending::Rejection;

#[derive(Serialize)]
pub struct Finding {
    /// Public: `docs/explain.md` lists them, and none may change.
    pub code: &'static str,
    /// The one that it is chiefly about comes first.
    pub objects: Vec<String>,
    pub cause: String,
    pub remedy: Remedy,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub rejections: Vec<Rejection>,
}

#[derive(Serialize)]
pub struct Remedy {
    /// What to do, where no command can do it. The commands then only show more.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub advice: Option<String>,
    pub commands: Vec<String>,
    /// Lines for nodestrap's configuration that do the same as the commands.
    pub config: Option<String>,
}

impl Finding {
    pub fn new(code: &'static str, objects: Vec<String>, cause: String, commands: Vec<String>) -> Self {
        let remedy = Remedy { advice: None, commands, config: None };
        Self { code, objects, cause, remedy, rejections: Vec::new() }
    }

    pub fn advising(mut self, advice: impl Into<String>) -> Self {
        self.remedy.advice = Some(advice.into());
        self
    }

    pub fn or_configure(mut self, config: Option<String>) -> Self {
        self.remedy.config = config;
        self
    }
}

impl From<Cause> for Finding {
    fn from(Cause { code, objects, text, remedy, command, .. }: Cause) -> Self {
        let command = kubectl(&Vec::from_iter(command.iter().map(String::as_str)));
        Self::new(code, objects, text, vec![command]).advising(remedy)
    }
}

/// Each argument stays one word to a POSIX shell.
pub fn kubectl(args: &[&str]) -> String {
    let quote = |&arg: &&str| {
        if is_word(arg, "-_./:=,") { arg.to_owned() } else { format!("'{}'", arg.replace('\'', r"'\''")) }
    };
    format!("kubectl {}", text::join(args.iter().map(quote), " "))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_shell_finds_nothing_to_expand() {
        assert_eq!(super::kubectl(&["a=b:C-", "", "$(x) 'y'"]), r"kubectl a=b:C- '' '$(x) '\''y'\'''");
    }
}
