//! Loads the site's variables, and with them evaluates the configuration's own Jinja.

use std::sync::Arc;

use super::facts::Facts;
use super::files::Files;
use super::inputs::Inputs;
use super::library::{arguments, python};
use super::scope::Scope;
use super::source::{Source, SourceError};
use super::usage::Usage;
use super::variables::Variables;
use crate::config::{Config, Draft, Evaluator, Flags, Rendered, VarsFile};
use crate::input::{Budget, InputError, Place};

pub fn configure(draft: Draft, flags: &Flags) -> Result<(Config, Arc<Inputs>), InputError> {
    let files = Arc::new(Files::new(flags));
    let inputs_with = |mut variables: Variables| {
        variables.add_settings(&draft);
        Arc::new(Inputs { variables, files: files.clone() })
    };
    let origin = draft.origins().of(&["vars_files"]);
    let budget = Budget::default();
    let mut variables = Variables::default();
    for item in draft.vars_files() {
        let paths = match item {
            VarsFile::Plain(path) => vec![path],
            VarsFile::Template(template) => template.paths(&inputs_with(variables.clone()))?,
        };
        paths.iter().try_for_each(|path| variables.add_file(path, &origin, &files, &budget))?;
    }
    let inputs = inputs_with(variables);
    Ok((draft.complete(&inputs)?, inputs))
}

impl Evaluator for Arc<Inputs> {
    fn condition(&self, expression: &str, place: &Place) -> Result<bool, InputError> {
        let expression = expression.trim();
        let bare =
            expression.strip_prefix("{{").and_then(|rest| rest.strip_suffix("}}")).unwrap_or(expression);
        if bare.trim().is_empty() || bare.contains("{{") || bare.contains("{%") {
            return Err(place.error("write one expression without braces, such as \"storage != 'none'\""));
        }
        let (Rendered { value, .. }, _) =
            evaluate(self, &format!("{{{{ {bare} }}}}"), Source::of_file, place)?;
        value.as_bool().ok_or_else(|| {
            let kind = arguments::kind(&python::from_json(&value));
            place.error(format!("it gives {kind}, and must give true or false; compare it, or add | bool"))
        })
    }

    fn render(&self, template: &str, place: &Place) -> Result<Rendered, InputError> {
        let (rendered, usage) = evaluate(self, template, Source::of_variable, place)?;
        if !usage.decrypted.is_empty() {
            return Err(place.error(
                "it uses a value from a vault, and logs would show it; move that variable to a plain file",
            ));
        }
        Ok(rendered)
    }
}

fn evaluate(
    inputs: &Arc<Inputs>,
    template: &str,
    parse: fn(&str) -> Result<Source, SourceError>,
    place: &Place,
) -> Result<(Rendered, Usage), InputError> {
    let source = parse(template).map_err(|refused| place.error(refused.cause))?;
    let (rendered, usage) = Scope::with(inputs, &Facts::new(), place.folder(), |scope| {
        scope.render_setting(template, &source, place)
    });
    if usage.has_read_cluster {
        return Err(place.error(
            "it cannot use the cluster's facts, because the steps must be known with no cluster; set a variable",
        ));
    }
    Ok((rendered?, usage))
}
