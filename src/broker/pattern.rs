//! The regular expressions that clients send. They match whole names, in linear time.

use regex::{Regex, RegexBuilder};

use super::refusal::{Refusal, refuse};

const MAX_BYTES: usize = 16 << 10;
const MAX_COMPILED_BYTES: usize = 2 << 20;

pub fn compile(pattern: &str) -> Result<Regex, Refusal> {
    if pattern.len() > MAX_BYTES {
        refuse!(InvalidRegularExpression, "a pattern may have {MAX_BYTES} bytes");
    }
    let build = |text: &str| RegexBuilder::new(text).size_limit(MAX_COMPILED_BYTES).build();
    // Alone first, or a stray parenthesis could pair up with the anchoring ones.
    match build(pattern).and_then(|_| build(&format!("^(?:{pattern})$"))) {
        Ok(compiled) => Ok(compiled),
        Err(error) => refuse!(InvalidRegularExpression, "{error}"),
    }
}
