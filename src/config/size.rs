//! The limits on a configuration. They leave room for an imported rule for each of 20,000 hosts.

use toml_parser::Source;
use toml_parser::lexer::TokenKind;

use crate::input::{InputError, Place};

/// Both are for all its files together.
pub const LIMIT_MIB: u64 = 16;
const WORD_LIMIT: usize = 1_000_000;
/// The reader keeps each token, even a line end.
const TOKEN_LIMIT: usize = 4 * WORD_LIMIT;

/// Counts before anything is built, which would take hundreds of times the memory.
pub fn check<'a>(files: impl IntoIterator<Item = (Place, &'a str)>) -> Result<(), InputError> {
    let mut words = 0;
    let mut tokens = 0;
    for (place, source) in files {
        let mut line = 1;
        for token in Source::new(source).lex() {
            use TokenKind::*;
            tokens += 1;
            match token.kind() {
                Newline => line += 1,
                MlBasicString | MlLiteralString => {
                    words += 1;
                    let text = source.get(token.span().start()..token.span().end()).unwrap_or_default();
                    line += text.matches('\n').count();
                }
                Atom | BasicString | LiteralString | LeftSquareBracket | LeftCurlyBracket => words += 1,
                _ => {}
            }
            if words > WORD_LIMIT || tokens > TOKEN_LIMIT {
                let (limit, what) = match words > WORD_LIMIT {
                    true => (WORD_LIMIT, "keys and values"),
                    false => (TOKEN_LIMIT, "tokens"),
                };
                let cause = format!("here the configuration passes the limit of {limit} {what}");
                return Err(place.line(line).error(cause));
            }
        }
    }
    Ok(())
}
