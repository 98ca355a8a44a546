//! The functions `lookup` and `query`, and the four plugins that they offer.

use minijinja::Value;

use super::failure::{Result, refuse};
use super::library::arguments::{self, bind, flag, given};

/// What a lookup needs of the rendering that it is part of.
pub trait Rendering {
    /// A term that stands in quotes in a template is rendered once more, as in `lookup('file', '{{ name }}.txt')`.
    fn term(&self, written: &str) -> Result<String>;

    /// The inner error says that there is no such file.
    fn file(&self, name: &str) -> Result<Result<Value>>;

    fn template(&self, name: &str) -> Result<Result<Value>>;

    fn variable(&self, name: &str) -> Option<Value>;

    fn environment(&self, name: &str) -> Option<String>;
}

/// With `is_query`, the result is always a list.
pub fn call(rendering: &dyn Rendering, args: &[Value], is_query: bool) -> Result<Value> {
    if let Some(undefined) = args.iter().find(|value| value.is_undefined()) {
        return Ok(undefined.clone());
    }
    let (options, terms): (Vec<_>, Vec<_>) = args.iter().cloned().partition(Value::is_kwargs);
    let [errors, wantlist, default, lstrip, rstrip] =
        bind(&options, ["errors?", "wantlist?", "default?", "lstrip?", "rstrip?"])?;
    let (plugin, terms) = terms.split_first().ok_or_else(|| refuse("a lookup needs the name of a plugin"))?;
    let is_list = is_query || wantlist.is_true();
    let strip = |content: Value| {
        let text = content.as_str().unwrap_or_default();
        let text = if lstrip.is_true() { text.trim_start() } else { text };
        Value::from(if flag(&rstrip, true) { text.trim_end() } else { text })
    };
    let mut results = Vec::new();
    for term in terms {
        let name = rendering.term(arguments::text(term)?)?;
        let found = match arguments::text(plugin)?.trim_start_matches("ansible.builtin.") {
            "file" => rendering.file(&name)?.map(strip),
            "template" => rendering.template(&name)?,
            "vars" => Ok(rendering.variable(&name).or(given(&default).cloned()).unwrap_or_default()),
            "env" => {
                let value = rendering.environment(name.split_whitespace().next().unwrap_or_default());
                Ok(value
                    .map_or(if default.is_undefined() { "".into() } else { default.clone() }, Value::from))
            }
            _ => return Err(refuse("only the lookups env, file, template and vars are offered")),
        };
        match found {
            Err(_) if matches!(errors.as_str(), Some("ignore" | "warn")) => {
                return Ok(if is_list { Value::from(Vec::<Value>::new()) } else { Value::from(()) });
            }
            found => results.push(found?),
        }
    }
    let texts: Option<Vec<_>> = results.iter().map(Value::as_str).collect();
    Ok(match (results.as_slice(), texts) {
        _ if is_list || results.is_empty() => results.into(),
        ([only], _) => only.clone(),
        (_, Some(texts)) => texts.join(",").into(),
        (_, None) => results.into(),
    })
}
