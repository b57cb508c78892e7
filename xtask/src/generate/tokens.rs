//! A cursor over C tokens, and the constant expressions that enumerators and array lengths use.

use anyhow::{Context, Result, bail, ensure};
use std::collections::HashMap;

pub struct Tokens<'a> {
    rest: &'a str,
}

/// Binary operators, loosest first.
const OPERATORS: [&[&str]; 4] = [&["|"], &["<<"], &["+", "-"], &["*"]];

impl<'a> Tokens<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { rest: text.trim_start() }
    }

    /// The next token; empty at the end.
    pub fn peek(&self) -> &'a str {
        let word = self.rest.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(self.rest.len());
        let length = match word {
            0 if self.rest.starts_with("<<") => 2,
            0 => self.rest.chars().next().map_or(0, char::len_utf8),
            _ => word,
        };
        &self.rest[..length]
    }

    pub fn take(&mut self) -> &'a str {
        let token = self.peek();
        self.rest = self.rest[token.len()..].trim_start();
        token
    }

    pub fn eat(&mut self, token: &str) -> bool {
        self.peek() == token && self.take() == token
    }

    pub fn expect(&mut self, token: &str) -> Result<()> {
        ensure!(self.eat(token), "expected `{token}` before `{:.80}`", self.rest);
        Ok(())
    }

    pub fn name(&mut self) -> Result<&'a str> {
        ensure!(self.peek().starts_with(|c: char| c.is_alphabetic() || c == '_'), "no name before `{:.80}`", self.rest);
        Ok(self.take())
    }

    /// Evaluates a constant expression over the `known` names.
    pub fn constant(&mut self, known: &HashMap<String, i64>) -> Result<i64> {
        self.binary(0, known)
    }

    fn binary(&mut self, level: usize, known: &HashMap<String, i64>) -> Result<i64> {
        let Some(operators) = OPERATORS.get(level) else { return self.operand(known) };
        let mut value = self.binary(level + 1, known)?;
        while operators.contains(&self.peek()) {
            let operator = self.take();
            let right = self.binary(level + 1, known)?;
            value = match operator {
                "|" => value | right,
                "<<" => value << right,
                "+" => value + right,
                "-" => value - right,
                _ => value * right,
            };
        }
        Ok(value)
    }

    fn operand(&mut self, known: &HashMap<String, i64>) -> Result<i64> {
        match self.take() {
            "-" => Ok(-self.operand(known)?),
            "(" => {
                let value = self.constant(known)?;
                self.expect(")")?;
                Ok(value)
            }
            "sizeof" => {
                let (ty, rest) = self.rest.split_once(')').context("unclosed sizeof")?;
                self.rest = rest.trim_start();
                match ty.trim_start_matches('(').trim() {
                    pointer if pointer.ends_with('*') => Ok(8),
                    "unsigned int" | "CUlaunchAttributeID" => Ok(4),
                    other => bail!("the size of `{other}` is not known"),
                }
            }
            number if number.starts_with(|c: char| c.is_ascii_digit()) => {
                let digits = number.trim_end_matches(['u', 'U', 'l', 'L']);
                Ok(digits.strip_prefix("0x").map_or_else(|| digits.parse(), |hex| i64::from_str_radix(hex, 16))?)
            }
            name => known.get(name).copied().with_context(|| format!("`{name}` is not a constant")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn operators_bind_as_in_c() {
        let known = HashMap::from([("ONE".to_owned(), 1)]);
        let value = |text| Tokens::new(text).constant(&known).unwrap();
        assert_eq!(value("1u<<2 + ONE | 0x10"), 24);
        assert_eq!(value("64 - sizeof(Pair *) - 2 * sizeof(unsigned int)"), 48);
        assert_eq!(value("-(ONE)"), -1);
    }
}
