//! A credential plugin. What it prints may be a token, so none of that is shown.

use std::io::{IsTerminal, Read, stderr, stdin};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::SystemTime;

use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use super::field::{Field, Setting};
use super::files::LIMIT_MIB;
use crate::input::{Budget, InputError, Place, text, yaml};

pub struct Plugin {
    command: Setting<PathBuf>,
    arguments: Vec<String>,
    environment: Vec<(String, String)>,
    is_interactive: bool,
    has_install_hint: bool,
}

/// Each text is empty if it was not given.
pub struct Answer {
    pub token: Setting<String>,
    pub certificate: String,
    pub key: String,
    pub expires: Option<SystemTime>,
}

impl Plugin {
    /// `cluster` describes the cluster.
    pub fn read(exec: &Field<'_>, cluster: &Value) -> Result<Self, InputError> {
        let field = exec.get("command");
        let mut command = field.path()?.ok_or_else(|| field.error("is missing"))?;
        if !field.text()?.contains('/') {
            command.value = field.text()?.into();
        }
        let mode = exec.get("interactiveMode");
        let is_interactive = match mode.text()?.as_str() {
            "Never" => false,
            "Always" if !stdin().is_terminal() => {
                return Err(mode.error("is Always, and there is no terminal"));
            }
            "" | "IfAvailable" | "Always" => stdin().is_terminal(),
            _ => return Err(mode.error("must be Never, IfAvailable or Always")),
        };
        let spec = match exec.get("provideClusterInfo").flag()? {
            true => json!({ "cluster": cluster, "interactive": is_interactive }),
            false => json!({ "interactive": is_interactive }),
        };
        let info =
            json!({ "kind": "ExecCredential", "apiVersion": exec.get("apiVersion").text()?, "spec": spec });
        let mut environment = Vec::new();
        for variable in exec.get("env").items()? {
            let name = variable.get("name");
            let given = name.given()?.ok_or_else(|| name.error("is missing"))?;
            environment.push((given.value, variable.get("value").text()?));
        }
        environment.push(("KUBERNETES_EXEC_INFO".into(), info.to_string()));
        let has_install_hint = exec.get("installHint").given()?.is_some();
        let arguments = exec.get("args").texts()?;
        Ok(Self { command, arguments, environment, is_interactive, has_install_hint })
    }

    fn fault(&self, cause: &str) -> InputError {
        self.command.error(format!("is a credential plugin that {cause}"))
    }

    /// It blocks until the plugin ends.
    pub fn ask(&self) -> Result<Answer, InputError> {
        let output = String::from_utf8(self.run()?)
            .map_err(|_| self.fault("printed no ExecCredential, as its output is not UTF-8"))?;
        let documents = yaml::published(&output, &Place::named(""), &Budget::default()).unwrap_or_default();
        let text = |name: &str| {
            let field = documents.first().and_then(|(_, answer)| answer.get("status")?.get(name)?.as_str());
            field.unwrap_or_default().to_owned()
        };
        let token = text("token");
        let certificate = text("clientCertificateData");
        let key = text("clientKeyData");
        if certificate.is_empty() != key.is_empty() || (token.is_empty() && key.is_empty()) {
            let cause = "printed no ExecCredential with a token, or with a certificate and its key";
            return Err(self.fault(cause));
        }
        let expires = text::non_empty(text("expirationTimestamp"));
        let expires = expires.map(|time| time.parse::<Timestamp>().map(SystemTime::from)).transpose();
        let expires = expires.map_err(|_| self.fault("printed an expirationTimestamp that is no time"))?;
        Ok(Answer { token: self.command.with(token), certificate, key, expires })
    }

    fn run(&self) -> Result<Vec<u8>, InputError> {
        let for_a_person = |is_so| if is_so { Stdio::inherit() } else { Stdio::null() };
        let hint = if self.has_install_hint { "; see its installHint" } else { "" };
        let broken = |error: std::io::Error| self.fault(&format!("cannot be run: {error}{hint}"));
        let mut child = Command::new(&self.command.value)
            .args(&self.arguments)
            .envs(self.environment.iter().cloned())
            .stdin(for_a_person(self.is_interactive))
            .stderr(for_a_person(stderr().is_terminal()))
            .stdout(Stdio::piped())
            .spawn()
            .map_err(broken)?;
        let mut output = Vec::new();
        let read = child.stdout.take().map(|pipe| pipe.take(LIMIT_MIB << 20).read_to_end(&mut output));
        let status = child.wait().map_err(broken)?;
        read.transpose().map_err(broken)?;
        match status.success() {
            true => Ok(output),
            false => Err(self.fault(&format!("failed ({status}); run kubectl with this file to see why"))),
        }
    }
}
