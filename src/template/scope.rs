//! One rendering: its variables, which are worked out as they are used, its lookups and its limits.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use minijinja::value::{Enumerator, Object, ObjectRepr, Rest, ValueKind, ValueOrKwargs};
use minijinja::{Error, ErrorKind, OutputSpanKind, Value};
use serde_json::Value as Json;

use super::explain::Explainer;
use super::facts::{self, Facts};
use super::failure::{self, refuse};
use super::files::{LIMIT_MIB, PlainText};
use super::inputs::Inputs;
use super::library::{self, python};
use super::lookups;
use super::output::Output;
use super::source::{Source, SourceError};
use super::usage::{Memory, Usage};
use super::variables::{self, Deferred, DeferredText};
use crate::config::Rendered;
use crate::input::{InputError, Place, file};

/// The engine's measure of work: one for an instruction, or for 64 bytes that it handles.
const FUEL: u64 = 2_000_000;
/// Variables that refer to variables, and templates that look up templates.
const DEPTH_LIMIT: usize = 20;
/// What the variables and lookups of one file may come to together.
const RESULTS_LIMIT_MIB: usize = 64;

pub struct Scope {
    inputs: Arc<Inputs>,
    facts: Facts,
    /// Where relative names are looked for.
    folder: PathBuf,
    memory: Mutex<Memory>,
}

impl Scope {
    /// Runs `work`, and tells what it used whether or not it succeeded.
    pub fn with<T>(
        inputs: &Arc<Inputs>,
        facts: &Facts,
        folder: &Path,
        work: impl FnOnce(&Arc<Self>) -> T,
    ) -> (T, Usage) {
        let memory = Mutex::default();
        let scope =
            Arc::new(Self { inputs: inputs.clone(), facts: facts.clone(), folder: folder.into(), memory });
        let result = work(&scope);
        // The results point back at the scope, which they would keep alive.
        let memory = std::mem::take(&mut *scope.memory());
        (result, Usage::new(memory, &inputs.variables, facts))
    }

    fn memory(&self) -> MutexGuard<'_, Memory> {
        self.memory.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn render_file(self: &Arc<Self>, path: &Path) -> Result<Output, InputError> {
        let place = Place::file(path);
        let source = self.load(path)?;
        self.render(&place.to_string(), &source).map_err(|error| self.explain(&error, &place))
    }

    /// Renders each text in `json`, as Ansible does a task's arguments.
    pub fn render_data(self: &Arc<Self>, json: &Json, name: &str, place: &Place) -> Result<Json, InputError> {
        self.memory().templates.push((String::new(), json.to_string().into()));
        let result = python::to_data(&self.resolve(variables::deferring(json, &name.into(), place)));
        let memory = self.memory();
        if let Some(failure) = &memory.failure {
            return Err(failure.clone());
        }
        result.map_err(|error| match memory.undefined.get(name) {
            Some(cause) => cause.clone(),
            None => place.error(failure::cause(&error, &|_| false)),
        })
    }

    /// Renders a value of the configuration. `source` was made from `template`.
    pub(super) fn render_setting(
        self: &Arc<Self>,
        template: &str,
        source: &Source,
        place: &Place,
    ) -> Result<Rendered, InputError> {
        self.memory().templates.push((String::new(), template.into()));
        let rendered = self.render("", source).and_then(|Output { text, native, literal, .. }| {
            Ok(Rendered { value: native.as_ref().map_or(Ok(text.into()), python::to_data)?, literal })
        });
        let rendered = rendered.map_err(|error| self.explain(&error, place))?;
        // A path such as `storage/{{ kind }}` would be that whole folder.
        let is_cut = rendered.value.as_str().is_some_and(|text| {
            text.ends_with('/')
                && rendered.literal.last().is_some_and(|last| last.end == text.len())
                && template.ends_with("}}")
        });
        match is_cut || (rendered.value.is_string() && self.memory().has_printed_none) {
            true => {
                Err(place.error("a variable here has no value; set it, or switch the table off with when"))
            }
            false => Ok(rendered),
        }
    }

    fn load(&self, path: &Path) -> Result<Source, InputError> {
        let PlainText { text, is_secret } =
            self.inputs.files.read_plain(path).map_err(|error| file::fault(path, &error))?;
        let source = Source::of_file(&text)
            .map_err(|SourceError { line, cause }| Place::file(path).line(line).error(cause))?;
        let mut memory = self.memory();
        if memory.lines_dropped.insert(path.display().to_string(), source.lines_dropped).is_none() {
            memory.size += text.len();
            memory.secret_templates.extend(is_secret.then(|| text.clone()));
            memory.templates.push((path.display().to_string(), text));
        }
        Ok(source)
    }

    fn is_written(&self, word: &str) -> bool {
        self.memory().is_written(word, &self.inputs.variables)
    }

    /// `place` is for an error that is in no file.
    fn explain(&self, error: &Error, place: &Place) -> InputError {
        Explainer {
            memory: &mut self.memory(),
            inputs: &self.inputs,
            facts: &self.facts,
            folder: &self.folder,
        }
        .explain(error, place)
    }

    fn render(self: &Arc<Self>, name: &str, source: &Source) -> Result<Output, Error> {
        if self.memory().depth >= DEPTH_LIMIT {
            let cause = format!("variables and lookups are nested past the limit of {DEPTH_LIMIT} levels");
            return Err(refuse(cause));
        }
        self.memory().depth += 1;
        let result = self.run_engine(name, source);
        let mut memory = self.memory();
        memory.depth -= 1;
        memory.size += result.as_ref().map_or(0, |output| output.text.len());
        match result? {
            _ if memory.failure.is_some() => Err(refuse("a variable has failed")),
            output if output.text.len() as u64 > LIMIT_MIB << 20 || memory.size > RESULTS_LIMIT_MIB << 20 => {
                Err(refuse(format!("the output is larger than the limit of {LIMIT_MIB} MiB")))
            }
            output => Ok(output),
        }
    }

    fn run_engine(self: &Arc<Self>, name: &str, source: &Source) -> Result<Output, Error> {
        let mut engine = library::engine();
        let emitted = Arc::new(Mutex::new((0, Value::from(()))));
        engine.set_syntax(source.syntax.clone());
        engine.set_fuel(Some(FUEL));
        let last = emitted.clone();
        let scope = self.clone();
        engine.set_formatter(move |out, _, value| {
            if value.is_none() || value.is_undefined() {
                let mut memory = scope.memory();
                memory.has_printed_none |= value.is_none() && memory.depth == 1;
                return Ok(());
            }
            let text = python::printed(value)?;
            let mut last = last.lock().unwrap_or_else(PoisonError::into_inner);
            *last = (last.0 + 1, value.clone());
            Ok(out.write_str(&text)?)
        });
        let scope = self.clone();
        engine.set_path_join_callback(move |name, _| {
            let found = scope.inputs.files.find(name, "templates", &scope.folder);
            scope.memory().missing_include = found.is_none().then(|| name.into());
            found.map_or(String::new(), |path| path.display().to_string()).into()
        });
        let scope = self.clone();
        engine.set_loader(move |name| match name {
            "" => Ok(None),
            _ => Ok(Some(scope.load(name.as_ref()).map_err(|error| refuse(error.to_string()))?.text)),
        });
        for name in ["lookup", "query", "q"] {
            let scope = self.clone();
            engine.add_function(name, move |args: Rest<ValueOrKwargs>| {
                lookups::call(&scope, &args.into_values(), name != "lookup")
            });
        }

        let template = engine.template_from_named_str(name, &source.text)?;
        let (mut text, spans) = template.render_with_spans(Value::from_object(Root(self.clone())))?;
        let (count, last) = emitted.lock().unwrap_or_else(PoisonError::into_inner).clone();
        let native = (count <= 1 && (text.is_empty() || (count == 1 && python::printed(&last)? == text)))
            .then_some(last);
        let mut line = 1;
        let mut pieces = Vec::new();
        let mut literal = Vec::new();
        for span in spans {
            let is_copied = span.kind() == OutputSpanKind::Raw;
            literal.extend(is_copied.then(|| span.output_range()));
            pieces
                .extend(self.memory().place(span.name(), span.line()).map(|place| (line, place, is_copied)));
            line += text.get(span.output_range()).unwrap_or_default().matches('\n').count();
        }
        // Ansible gives the output as many line ends at its end as the template has.
        let ends = |text: &str| text.len() - text.trim_end_matches('\n').len();
        text.push_str(&"\n".repeat(ends(&source.text).saturating_sub(ends(&text))));
        Ok(Output { text, pieces, literal, native: native.filter(|value| value.kind() != ValueKind::String) })
    }

    fn note_lookup(&self, PlainText { text: content, is_secret }: PlainText) -> Result<(), Error> {
        let mut memory = self.memory();
        if !memory.looked_up.iter().any(|known| Arc::ptr_eq(known, &content)) {
            memory.size += content.len();
            let list = if is_secret { &mut memory.decrypted.values } else { &mut memory.decrypted.public };
            list.push(content.clone());
            memory.looked_up.push(content);
        }
        if memory.size > RESULTS_LIMIT_MIB << 20 {
            return Err(refuse(format!("the lookups read more than the limit of {RESULTS_LIMIT_MIB} MiB")));
        }
        Ok(())
    }

    /// A name that was computed may be a secret that was taken for a path.
    fn cannot_look_up(&self, name: &str, cause: impl fmt::Display) -> Error {
        let name = if self.is_written(name) { name } else { "the file that is named here" };
        refuse(format!("cannot look up {name}: {cause}"))
    }

    /// `kind` is `files` or `templates`.
    fn find(&self, name: &str, kind: &str) -> Result<PathBuf, Error> {
        let files = &self.inputs.files;
        let missing = || self.cannot_look_up(name, files.not_found(name, kind, &self.folder));
        files.find(name, kind, &self.folder).ok_or_else(missing)
    }

    fn resolve(self: &Arc<Self>, written: Value) -> Value {
        if matches!(written.kind(), ValueKind::Map | ValueKind::Seq) {
            return Value::from_object(Lazy { written, scope: self.clone() });
        }
        let Some(deferred) = written.downcast_object_ref::<Deferred>() else { return written };
        let address = std::ptr::from_ref(deferred).addr();
        let known = self.memory().results.get(&address).cloned();
        let result = match known {
            Some(Some(value)) => return value,
            _ if self.memory().failure.is_some() => return Value::UNDEFINED,
            Some(None) => Err(deferred.place.error(format!("{} refers to itself", deferred.name))),
            None => {
                self.memory().results.insert(address, None);
                self.evaluate(deferred)
            }
        };
        let mut memory = self.memory();
        let value = result.map_err(|error| memory.failure.get_or_insert(error)).unwrap_or_default();
        memory.results.insert(address, Some(value.clone()));
        value
    }

    /// As in Ansible, a variable that needs an undefined one is itself undefined.
    fn evaluate(self: &Arc<Self>, deferred: &Deferred) -> Result<Value, InputError> {
        let Deferred { name, place, text } = deferred;
        let template = match text {
            DeferredText::Template(template) => template,
            DeferredText::Vault(vault) => {
                let value = self
                    .inputs
                    .files
                    .vault
                    .decrypt(vault)
                    .map_err(|cause| place.error(format!("{name}: {cause}")))?;
                self.memory().decrypted.values.push(value.clone());
                return Ok(value.into());
            }
        };
        let source = Source::of_variable(template).map_err(|refused| place.error(refused.cause))?;
        let error = match self.render("", &source) {
            Ok(output) => return Ok(output.native.unwrap_or(output.text.into())),
            Err(error) => error,
        };
        // It may be a password that only looks like a template.
        if error.kind() == ErrorKind::SyntaxError && error.name() == Some("") {
            return Err(place.error(format!(
                "{name} is not valid Jinja; if it is plain text, tag it with !unsafe in a vars file"
            )));
        }
        let mut cause = self.explain(&error, place);
        // The message would quote a part of the value.
        if self.inputs.variables.get(name).is_some_and(|variable| variable.is_secret) && cause.place == *place
        {
            cause.cause = format!(
                "{name} is in a vault, and its Jinja fails; if it is plain text, tag it with !unsafe"
            );
        }
        if error.kind() != ErrorKind::UndefinedError && failure::undefined(&error).is_none() {
            return Err(cause);
        }
        self.memory().undefined.insert(name.clone(), cause);
        Ok(Value::UNDEFINED)
    }
}

impl lookups::Rendering for Arc<Scope> {
    fn term(&self, written: &str) -> Result<String, Error> {
        let is_literal =
            || ['\'', '"'].iter().any(|quote| self.is_written(&format!("{quote}{written}{quote}")));
        if !variables::is_template(written) || !is_literal() {
            return Ok(written.into());
        }
        let source = Source::of_variable(written).map_err(|refused| refuse(refused.cause))?;
        Ok(self.render("", &source)?.text)
    }

    fn file(&self, name: &str) -> Result<Result<Value, Error>, Error> {
        let path = match self.find(name, "files") {
            Ok(path) => path,
            Err(missing) => return Ok(Err(missing)),
        };
        let content =
            self.inputs.files.read_plain(&path).map_err(|error| self.cannot_look_up(name, error))?;
        self.note_lookup(content.clone())?;
        Ok(Ok(content.text.into()))
    }

    fn template(&self, name: &str) -> Result<Result<Value, Error>, Error> {
        let path = match self.find(name, "templates") {
            Ok(path) => path,
            Err(missing) => return Ok(Err(missing)),
        };
        let source = self.load(&path).map_err(|error| refuse(error.to_string()))?;
        let output = self.render(&path.display().to_string(), &source)?;
        Ok(Ok(output.native.unwrap_or(output.text.into())))
    }

    fn variable(&self, name: &str) -> Option<Value> {
        match (self.inputs.variables.get(name), name) {
            (Some(variable), _) => {
                self.memory().variables.insert(name.into());
                Some(self.resolve(variable.value.clone())).filter(|value| !value.is_undefined())
            }
            (None, "cluster") => {
                self.memory().has_read_cluster = true;
                Some(Value::from_object(Cluster(self.clone())))
            }
            (None, "ansible_managed") => Some("Ansible managed".into()),
            _ => None,
        }
    }

    fn environment(&self, name: &str) -> Option<String> {
        let value = std::env::var(name).ok()?;
        self.note_lookup(PlainText { text: value.as_str().into(), is_secret: false }).ok().map(|()| value)
    }
}

impl fmt::Debug for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Scope")
    }
}

/// The names that a template can use.
#[derive(Debug)]
struct Root(Arc<Scope>);

impl Object for Root {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        lookups::Rendering::variable(&self.0, key.as_str()?)
    }
}

#[derive(Debug)]
struct Cluster(Arc<Scope>);

impl Object for Cluster {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        let name = facts::names().into_iter().find(|name| key.as_str() == Some(name))?;
        self.0.memory().facts.insert(name);
        self.0.facts.get(name).map(Value::from)
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        self.0.memory().facts.extend(facts::names());
        Enumerator::Values(self.0.facts.keys().map(Value::from).collect())
    }
}

/// A variable's list or map. One item may refer to another, and one that is not used may be undefined.
#[derive(Debug)]
struct Lazy {
    written: Value,
    scope: Arc<Scope>,
}

impl Object for Lazy {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        if self.written.kind() == ValueKind::Map { ObjectRepr::Map } else { ObjectRepr::Seq }
    }

    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        let written = self.written.as_object()?;
        // Keys are read as text, so `ports[80]` has to find "80".
        let item = written.get_value(key).or_else(|| written.get_value(&key.as_i64()?.to_string().into()))?;
        Some(self.scope.resolve(item)).filter(|value| !value.is_undefined())
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        match self.repr() {
            ObjectRepr::Map => Enumerator::Values(self.written.try_iter().into_iter().flatten().collect()),
            _ => Enumerator::Seq(self.written.len().unwrap_or_default()),
        }
    }

    fn enumerator_len(self: &Arc<Self>) -> Option<usize> {
        self.written.len()
    }
}
