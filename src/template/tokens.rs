//! One pass over a template's tokens, which limits its depth and sends its operators to our own code.
//!
//! The engine compares any two values, where Python refuses. It also parses, compiles and frees an
//! expression by recursion, so a long one would overflow the stack.

use std::ops::Range;

use minijinja::machinery::{Span, Token};

/// The filters that stand for the operators: `a + b` becomes `(a)|__calculate("+", b)`.
pub const CALCULATE_FILTER: &str = "__calculate";
/// `a < b <= c` becomes `(a)|__compare("<", b, "<=", c)`.
pub const COMPARE_FILTER: &str = "__compare";
/// The greatest depth of one expression, and the most `elif` in the blocks that are open.
const CHAIN_LIMIT: usize = 1000;
const COMPARISON: usize = 0;

pub type Tokens<'a> = [(Token<'a>, Span)];
/// A part of the text, which may be empty, and what takes its place.
pub type Edit = (Range<u32>, String);

pub fn insertion(at: u32, text: impl Into<String>) -> Edit {
    (at..at, text.into())
}

/// What a token is to the expression around it.
enum TokenRole {
    Operand,
    /// With its precedence, from the comparisons up.
    Operator(usize, &'static str),
    /// It ends an expression, and another may follow.
    Separator,
    Open,
    Close,
    /// Part of an operand that does not end it, such as `|` or a minus sign.
    Link,
}

/// The expression inside one pair of brackets.
#[derive(Default)]
struct BracketLevel {
    /// For each precedence: where its first operand starts, and whether a filter's bracket is open.
    operands: [(Option<u32>, bool); 5],
    /// How deep the current item is, and the deepest item before the last comma.
    depth: usize,
    deepest: usize,
}

impl BracketLevel {
    /// Ends the operands of this precedence and of higher ones.
    fn close(&mut self, precedence: usize, at: u32, edits: &mut Vec<Edit>) {
        for operand in self.operands.iter_mut().skip(precedence) {
            let (_, is_open) = std::mem::take(operand);
            edits.extend(is_open.then(|| insertion(at, ")")));
        }
    }

    fn add_operator(&mut self, precedence: usize, symbol: &str, span: Range<u32>, edits: &mut Vec<Edit>) {
        self.close(precedence + 1, span.start, edits);
        let Some((Some(start), is_open)) = self.operands.get_mut(precedence) else { return };
        let replacement = match (precedence, *is_open) {
            (COMPARISON, true) => format!(",\"{symbol}\","),
            (COMPARISON, false) => format!(")|{COMPARE_FILTER}(\"{symbol}\","),
            _ => format!(")|{CALCULATE_FILTER}(\"{symbol}\","),
        };
        edits.extend((!*is_open).then(|| insertion(*start, "(")));
        edits.push((span, replacement));
        *is_open = true;
    }
}

fn operator(token: &Token) -> Option<TokenRole> {
    let (precedence, symbol) = match token {
        Token::Eq => (COMPARISON, "=="),
        Token::Ne => (COMPARISON, "!="),
        Token::Lt => (COMPARISON, "<"),
        Token::Lte => (COMPARISON, "<="),
        Token::Gt => (COMPARISON, ">"),
        Token::Gte => (COMPARISON, ">="),
        Token::Ident("in") => (COMPARISON, "in"),
        Token::Ident("not") => (COMPARISON, "not in"),
        Token::Plus => (1, "+"),
        Token::Minus => (1, "-"),
        Token::Tilde => (2, "~"),
        Token::Mul => (3, "*"),
        Token::Div => (3, "/"),
        Token::FloorDiv => (3, "//"),
        Token::Mod => (3, "%"),
        Token::Pow => (4, "**"),
        _ => return None,
    };
    Some(TokenRole::Operator(precedence, symbol))
}

/// `before` has the tag's earlier tokens. `follows_operand` is whether the last of them can end an operand.
fn role(token: &Token, before: &Tokens, follows_operand: bool) -> TokenRole {
    let is_test_name = |before: &Tokens| {
        matches!(
            before,
            [.., (Token::Ident("is"), _)] | [.., (Token::Ident("is"), _), (Token::Ident("not"), _)]
        )
    };
    // A test may take its argument without brackets, as in `x is gt -1`.
    let mut name = before.split_last().map_or(before, |(_, rest)| rest);
    while let [outer @ .., (Token::Ident(_), _), (Token::Dot, _)] = name {
        name = outer;
    }
    let follows_test = follows_operand && is_test_name(name);
    match (token, before) {
        (Token::ParenOpen | Token::BracketOpen | Token::BraceOpen, _) => TokenRole::Open,
        (Token::ParenClose | Token::BracketClose | Token::BraceClose, _) => TokenRole::Close,
        (Token::Comma | Token::Colon | Token::Assign, _) | (_, [(Token::BlockStart, _)]) => {
            TokenRole::Separator
        }
        (Token::Ident(_), [.., (Token::Dot | Token::Pipe, _)]) => TokenRole::Operand,
        (Token::Ident("not"), [.., (Token::Ident("is"), _)])
        | (Token::Dot | Token::Pipe | Token::Ident("is"), _) => TokenRole::Link,
        (Token::Ident(_), _) if is_test_name(before) => TokenRole::Operand,
        (Token::Ident("and" | "or" | "if" | "else"), _) => TokenRole::Separator,
        (Token::Minus, _) if follows_test || !follows_operand => TokenRole::Link,
        (Token::Ident(_), _) if follows_test => TokenRole::Operand,
        (Token::Ident("in"), [_, (Token::Ident("for"), _), targets @ ..])
            if !targets.iter().any(|(token, _)| matches!(token, Token::Ident("in"))) =>
        {
            TokenRole::Separator
        }
        _ if follows_operand && let Some(operator) = operator(token) => operator,
        // These are `not`, the stars before arguments, and words such as `recursive`.
        (Token::Ident("not") | Token::Mul | Token::Pow, _) => TokenRole::Separator,
        (Token::Ident(_), _) if follows_operand => TokenRole::Separator,
        _ => TokenRole::Operand,
    }
}

/// Adds the edits for one tag, from its opening mark up to its closing one. Returns its depth.
fn rewrite_tag(tag: &Tokens, edits: &mut Vec<Edit>) -> usize {
    let mut level = BracketLevel::default();
    let mut outer = Vec::new();
    let mut follows_operand = false;
    let mut end = 0;
    for (at, (token, span)) in tag.iter().enumerate().skip(1) {
        let before = tag.split_at(at).0;
        let span = span.start_offset..span.end_offset;
        // The `in` of `not in` has been taken with the `not`.
        if span.end <= end {
            continue;
        }
        let role = role(token, before, follows_operand);
        follows_operand = matches!(role, TokenRole::Operand | TokenRole::Close);
        level.depth += usize::from(!matches!(role, TokenRole::Operand));
        let after_last = std::mem::replace(&mut end, span.end);
        if matches!(role, TokenRole::Operand | TokenRole::Link | TokenRole::Open) {
            level.operands.iter_mut().for_each(|(start, _)| *start = start.or(Some(span.start)));
        }
        let next = tag.get(at + 1);
        match role {
            TokenRole::Operand | TokenRole::Link => {}
            TokenRole::Operator(_, "not in") if !matches!(next, Some((Token::Ident("in"), _))) => {}
            TokenRole::Operator(precedence, symbol) => {
                level.add_operator(precedence, symbol, span, edits);
                if let Some((_, next)) = next.filter(|_| symbol == "not in") {
                    end = next.end_offset;
                    edits.push((next.start_offset..end, String::new()));
                }
            }
            TokenRole::Separator => {
                level.close(COMPARISON, after_last, edits);
                if matches!(token, Token::Comma) {
                    level.deepest = level.deepest.max(std::mem::take(&mut level.depth));
                }
            }
            TokenRole::Open => outer.push(std::mem::take(&mut level)),
            TokenRole::Close => {
                level.close(COMPARISON, after_last, edits);
                let inner = std::mem::replace(&mut level, outer.pop().unwrap_or_default());
                // The closing bracket and the last comma have been counted, and add no depth.
                level.depth += inner.depth.max(inner.deepest).saturating_sub(2);
            }
        }
    }
    level.close(COMPARISON, end, edits);
    outer.iter().chain([&level]).map(|level| level.depth.max(level.deepest)).sum()
}

/// Each tag from its opening mark, without its closing one.
pub fn tags<'a, 'b>(tokens: &'a Tokens<'b>) -> impl Iterator<Item = &'a Tokens<'b>> {
    let is_outside =
        |token: &Token| matches!(token, Token::TemplateData(_) | Token::VariableEnd | Token::BlockEnd);
    tokens.split(move |(token, _)| is_outside(token)).filter(|tag| !tag.is_empty())
}

/// The edits for all operators, or the line at which the template passes a limit, with the cause.
pub fn rewrite_operators(tokens: &Tokens) -> Result<Vec<Edit>, (usize, String)> {
    // Each `elif` is nested in the one before.
    let mut edits = Vec::new();
    let mut open_ifs = Vec::new();
    let mut elifs = 0;
    for tag in tags(tokens) {
        match tag {
            [(Token::BlockStart, _), (Token::Ident("if"), _), ..] => open_ifs.push(elifs),
            [(Token::BlockStart, _), (Token::Ident("elif"), _), ..] => elifs += 1,
            [(Token::BlockStart, _), (Token::Ident("endif"), _), ..] => {
                elifs = open_ifs.pop().unwrap_or_default()
            }
            _ => {}
        }
        let line = tag.first().map_or(1, |(_, span)| span.start_line as usize);
        if elifs > CHAIN_LIMIT {
            return Err((line, format!("here an if passes the limit of {CHAIN_LIMIT} elif")));
        }
        if rewrite_tag(tag, &mut edits) > CHAIN_LIMIT {
            return Err((line, format!("this expression passes the limit of {CHAIN_LIMIT} operators")));
        }
    }
    Ok(edits)
}

/// The text with the edits made. Those at one place keep their order.
pub fn edited(text: &str, mut edits: Vec<Edit>) -> String {
    edits.sort_by_key(|(range, _)| range.start);
    let mut result = String::new();
    let mut copied = 0;
    for (range, replacement) in edits {
        result.extend([text.get(copied..range.start as usize).unwrap_or_default(), &replacement]);
        copied = copied.max(range.end as usize);
    }
    result + text.get(copied..).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use minijinja::machinery::tokenize;

    use super::*;

    #[test]
    fn each_operator_gets_the_operands_that_its_precedence_gives_it() {
        for (written, rewritten) in [
            ("{{a+b*c}}", "{{(a)#(+,(b)#(*,c))}}"),
            ("{{a*b+c-d}}", "{{((a)#(*,b))#(+,c)#(-,d)}}"),
            ("{{not a<b<=c and d}}", "{{not (a)?(<,b,<=,c) and d}}"),
            ("{{a not in b|f(-1,k=c~d)}}", "{{(a )?(not in,  b|f(-1,k=(c)#(~,d)))}}"),
            ("{%for a in b if a in c%}", "{%for a in b if (a )?(in, c)%}"),
            ("{{a is gt -1 or a is not in b}}", "{{a is gt -1 or a is not in b}}"),
            ("{{a.in[1:b-1] if c else f(*d)}}", "{{a.in[1:(b)#(-,1)] if c else f(*d)}}"),
            ("{%include a~b ignore missing%}", "{%include (a)#(~,b) ignore missing%}"),
        ] {
            let tokens = Vec::from_iter(tokenize(written, false, Default::default()).map(Result::unwrap));
            let text = edited(written, rewrite_operators(&tokens).unwrap()).replace('"', "");
            assert_eq!(
                text.replace(&format!("|{CALCULATE_FILTER}"), "#")
                    .replace(&format!("|{COMPARE_FILTER}"), "?"),
                rewritten
            );
        }
    }
}
