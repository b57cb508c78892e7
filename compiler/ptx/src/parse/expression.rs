//! Literals and constant expressions, which follow C's precedence on 64-bit integers and doubles.
//!
//! They are evaluated as they are parsed, by precedence climbing.

use std::cmp::Ordering;

use super::error::Result;
use super::parser::Parser;
use super::token::Token;
use crate::ast::Constant::{self, Double, Signed, Single, Unsigned};

/// PTX's only predefined constant.
pub(super) const WARP_SIZE: &str = "WARP_SZ";

/// The precedence of `||`, and that of `*`, `/` and `%`.
const LOWEST_PRECEDENCE: u8 = 1;
const HIGHEST_PRECEDENCE: u8 = 10;

impl Parser<'_> {
    pub(super) fn constant(&mut self) -> Result<Constant> {
        let condition = self.binary(LOWEST_PRECEDENCE)?;
        if !self.eat(Token::Question) {
            return Ok(condition);
        }
        let if_true = self.nested(Self::constant)?;
        self.expect(Token::Colon, "`:`")?;
        let if_false = self.nested(Self::constant)?;
        Ok(if self.as_integer(condition)? != 0 { if_true } else { if_false })
    }

    pub(super) fn integer(&mut self) -> Result<u64> {
        let value = self.constant()?;
        self.as_integer(value)
    }

    /// A plain literal, for directives in which operators end the number: `%r<8>`.
    pub(super) fn u32_literal(&mut self) -> Result<u32> {
        let value = self.literal()?.integer().and_then(|value| u32::try_from(value).ok());
        value.ok_or_else(|| self.error("expected a whole number below 2^32"))
    }

    /// The `+4`, `+-4` or `-4*2+1` after a name, if there is one.
    pub(super) fn displacement(&mut self) -> Result<Option<i64>> {
        self.refuse_if(self.token == Token::Minus, "a negative offset is written `+-`")?;
        if matches!(self.token, Token::Plus | Token::Minus) { Ok(Some(self.integer()? as i64)) } else { Ok(None) }
    }

    fn as_integer(&mut self, value: Constant) -> Result<u64> {
        value.integer().ok_or_else(|| self.error("expected an integer, found a floating-point constant"))
    }

    /// An expression whose operators have at least this precedence.
    fn binary(&mut self, min_precedence: u8) -> Result<Constant> {
        let mut left = self.unary()?;
        while let Some(precedence) = self.precedence().filter(|&precedence| precedence >= min_precedence) {
            let operator = self.token;
            self.advance();
            let right = self.binary(precedence + 1)?;
            left = apply(operator, left, right).ok_or_else(|| self.error("this constant expression has no value"))?;
        }
        Ok(left)
    }

    fn precedence(&self) -> Option<u8> {
        Some(match self.token {
            Token::OrOr => LOWEST_PRECEDENCE,
            Token::AndAnd => 2,
            Token::Or => 3,
            Token::Caret => 4,
            Token::And => 5,
            Token::Equal | Token::NotEqual => 6,
            Token::Less | Token::Greater | Token::LessEqual | Token::GreaterEqual => 7,
            Token::ShiftLeft | Token::ShiftRight => 8,
            Token::Plus | Token::Minus => 9,
            Token::Star | Token::Slash => HIGHEST_PRECEDENCE,
            // A lone `%` is the remainder; followed by a letter or digit it starts a name.
            Token::Name if self.text() == "%" => HIGHEST_PRECEDENCE,
            _ => return None,
        })
    }

    fn unary(&mut self) -> Result<Constant> {
        let operator = self.token;
        if self.eat(Token::OpenParen) {
            return self.nested(Self::parenthesised);
        }
        if !matches!(operator, Token::Plus | Token::Minus | Token::Bang | Token::Tilde) {
            return self.literal();
        }
        self.advance();
        let is_single = matches!(self.text().as_bytes(), [b'0', b'f' | b'F', ..]);
        self.refuse_if(is_single, "a `0f` constant cannot have a sign, unless it is in brackets")?;
        Ok(match (operator, self.nested(Self::unary)?) {
            (Token::Minus, Signed(value)) => Signed(value.wrapping_neg()),
            (Token::Minus, Unsigned(value)) => Unsigned(value.wrapping_neg()),
            (Token::Minus, Single(bits)) => Single(bits ^ (1 << 31)),
            (Token::Minus, Double(value)) => Double(-value),
            (Token::Bang, value) => Signed((self.as_integer(value)? == 0).into()),
            (Token::Tilde, value) => Unsigned(!self.as_integer(value)?),
            (_, value) => value,
        })
    }

    /// A cast or a bracketed expression, after the `(`.
    fn parenthesised(&mut self) -> Result<Constant> {
        let signed = self.eat_word("s64");
        if !signed && !self.eat_word("u64") {
            let value = self.constant()?;
            self.expect(Token::CloseParen, "`)`")?;
            return Ok(value);
        }
        self.expect(Token::CloseParen, "`)`")?;
        let value = self.unary()?;
        let bits = self.as_integer(value)?;
        Ok(if signed { Signed(bits as i64) } else { Unsigned(bits) })
    }

    fn literal(&mut self) -> Result<Constant> {
        let text = self.text();
        let value = match self.token {
            Token::Number => number(text),
            Token::Name if text == WARP_SIZE => Some(Signed(32)),
            // `.5` looks like a modifier.
            Token::Word if text.as_bytes()[1].is_ascii_digit() => text.parse().ok().map(Double),
            _ => None,
        };
        let value = value.ok_or_else(|| self.unexpected("a number"))?;
        self.refuse_if(text.ends_with('u'), "the suffix of an unsigned constant is `U`")?;
        let has_overflowed = matches!(value, Double(value) if value.is_infinite()) && !text.contains(['d', 'D']);
        self.refuse_if(has_overflowed, format_args!("the constant `{text}` is too large"))?;
        self.advance();
        Ok(value)
    }
}

/// The value of a [`Token::Number`]. An integer is signed unless it has the suffix `U` or is too large.
fn number(text: &str) -> Option<Constant> {
    let digits = text.strip_suffix(['U', 'u']).unwrap_or(text);
    let value = match digits.as_bytes() {
        [b'0', b'f' | b'F', hex @ ..] if hex.len() == 8 => return u32::from_str_radix(&text[2..], 16).ok().map(Single),
        [b'0', b'd' | b'D', hex @ ..] if hex.len() == 16 => {
            return u64::from_str_radix(&text[2..], 16).ok().map(|bits| Double(f64::from_bits(bits)));
        }
        [b'0', b'x' | b'X', ..] => u64::from_str_radix(&digits[2..], 16),
        [b'0', b'b' | b'B', ..] => u64::from_str_radix(&digits[2..], 2),
        bytes if !bytes.iter().all(u8::is_ascii_digit) => return text.parse().ok().map(Double),
        [b'0', ..] => u64::from_str_radix(digits, 8),
        _ => digits.parse(),
    };
    let value = value.ok()?;
    let has_suffix = digits.len() < text.len();
    match i64::try_from(value) {
        Ok(signed) if !has_suffix => Some(Signed(signed)),
        _ => Some(Unsigned(value)),
    }
}

/// `None` for a division by zero, or for operands that the operator does not take.
fn apply(operator: Token, left: Constant, right: Constant) -> Option<Constant> {
    let (Some(a), Some(b)) = (left.integer(), right.integer()) else {
        return apply_to_doubles(operator, left, right);
    };
    let signed = matches!((left, right), (Signed(_), Signed(_)));
    // C's usual arithmetic conversions: the result is unsigned if either operand is.
    let usual = |bits: u64| if signed { Signed(bits as i64) } else { Unsigned(bits) };
    let count = b as u32;
    Some(match (operator, left) {
        (Token::Plus, _) => usual(a.wrapping_add(b)),
        (Token::Minus, _) => usual(a.wrapping_sub(b)),
        (Token::Star, _) => usual(a.wrapping_mul(b)),
        (Token::Slash, _) if signed => Signed((a as i64).checked_div(b as i64)?),
        (Token::Slash, _) => Unsigned(a.checked_div(b)?),
        // `%`
        (Token::Name, _) => Unsigned(a.checked_rem(b)?),
        (Token::And, _) => Unsigned(a & b),
        (Token::Or, _) => Unsigned(a | b),
        (Token::Caret, _) => Unsigned(a ^ b),
        (Token::AndAnd, _) => Signed((a != 0 && b != 0).into()),
        (Token::OrOr, _) => Signed((a != 0 || b != 0).into()),
        (Token::ShiftLeft, Signed(a)) => Signed(a.unbounded_shl(count)),
        (Token::ShiftLeft, _) => Unsigned(a.unbounded_shl(count)),
        (Token::ShiftRight, Signed(a)) => Signed(a.unbounded_shr(count)),
        (Token::ShiftRight, _) => Unsigned(a.unbounded_shr(count)),
        _ => compare(operator, if signed { (a as i64).cmp(&(b as i64)) } else { a.cmp(&b) })?,
    })
}

fn apply_to_doubles(operator: Token, left: Constant, right: Constant) -> Option<Constant> {
    let (Double(a), Double(b)) = (left, right) else { return None };
    match operator {
        Token::Plus => Some(Double(a + b)),
        Token::Minus => Some(Double(a - b)),
        Token::Star => Some(Double(a * b)),
        Token::Slash => Some(Double(a / b)),
        _ => compare(operator, a.partial_cmp(&b)?),
    }
}

fn compare(operator: Token, order: Ordering) -> Option<Constant> {
    let holds = match operator {
        Token::Equal => order.is_eq(),
        Token::NotEqual => order.is_ne(),
        Token::Less => order.is_lt(),
        Token::Greater => order.is_gt(),
        Token::LessEqual => order.is_le(),
        Token::GreaterEqual => order.is_ge(),
        _ => return None,
    };
    Some(Signed(holds.into()))
}
