//! Parses the text form. Values and blocks keep their numbers, so printing the result gives the text again.
//!
//! A function is read twice: first for the types of its values, since a use may stand above its definition, and then
//! for its instructions. Only the syntax is checked here; the rest is the verifier's.

use cranelift_entity::{EntityRef, EntitySet};

use super::mnemonic::from_mnemonic;
use super::operands::implied_type;
use crate::{BasicBlock, Definition, Edge, Function, Kernel, Op, Terminator, Type, Value, Values, Variable};

/// Numbers are kept, so each costs as much memory as all below it.
const MAX_NUMBER: usize = 1 << 22;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {problem}")]
pub struct ParseError {
    pub line: usize,
    pub problem: String,
}

type Parsed<T> = Result<T, ParseError>;

pub fn parse_kernel(text: &str) -> Parsed<Kernel> {
    let lines: Vec<LineParser> =
        (1..).zip(text.lines()).map(LineParser::new).filter(|line| !line.is_at_end()).collect();
    let Some((header, rest)) = lines.split_first() else {
        return Err(ParseError { line: 1, problem: "there is no kernel".into() });
    };
    let mut kernel = parse_kernel_header(*header)?;
    kernel.functions.clear();
    for lines in rest.split_inclusive(|line| line.rest.starts_with('}')) {
        let [mut header, ref body @ .., mut end] = *lines else {
            return Err(lines[0].error("a function is cut short"));
        };
        header.expect(&kernel.functions.next_key().to_string())?;
        header.expect("=")?;
        let function = parse_function_header(header)?;
        kernel.functions.push(FunctionParser::parse(function, body)?);
        end.expect("}")?;
        end.expect_end()?;
    }
    if kernel.functions.is_empty() { Err(header.error("the kernel has no function")) } else { Ok(kernel) }
}

fn parse_kernel_header(mut line: LineParser) -> Parsed<Kernel> {
    line.expect("kernel")?;
    let mut kernel = Kernel::new(line.quoted()?);
    kernel.parameter_bytes = line.number_after("parameters")?;
    kernel.shared_bytes = line.number_after("shared")?;
    if line.take("requires") {
        kernel.requirements = line.mnemonic("requirement")?;
    }
    line.expect_end()?;
    Ok(kernel)
}

fn parse_function_header(mut line: LineParser) -> Parsed<Function> {
    line.expect("function")?;
    let mut function = Function::new(line.quoted()?, &[], &[]);
    function.frame_bytes = line.number_after("frame")?;
    if line.peek_word() == "align" {
        function.frame_align = line.number_after("align")?;
    }
    if line.take("returns") {
        function.returns = line.parenthesised(LineParser::ty)?;
    }
    line.expect("{")?;
    line.expect_end()?;
    Ok(function)
}

/// An argument whose type may not be known yet.
#[derive(Clone, Copy)]
enum Argument {
    Value(Value),
    Constant { bits: u64, ty: Option<Type> },
}

struct FunctionParser {
    function: Function,
    values: EntitySet<Value>,
    blocks: EntitySet<BasicBlock>,
}

impl FunctionParser {
    fn parse(function: Function, body: &[LineParser]) -> Parsed<Function> {
        let mut parser = FunctionParser { function, values: EntitySet::new(), blocks: EntitySet::new() };
        for &line in body {
            parser.declare(line)?;
        }
        let mut current: Option<BasicBlock> = None;
        for &(mut line) in body {
            if line.is_label() {
                current = Some(line.numbered("block")?);
                continue;
            }
            let block = current.ok_or_else(|| line.error("this is in no block"))?;
            if let Some(terminator) = parser.terminator(&mut line)? {
                parser.function[block].terminator = terminator;
                current = None;
            } else {
                parser.instruction(&mut line, block)?;
            }
            line.expect_end()?;
        }
        Ok(parser.function)
    }

    /// Makes the block and the values that a line defines.
    fn declare(&mut self, mut line: LineParser) -> Parsed<()> {
        if !line.is_label() {
            for (value, ty) in line.results()? {
                // The instruction replaces this definition.
                self.declare_value(&line, value, ty, Function::ENTRY)?;
            }
            return Ok(());
        }
        let block: BasicBlock = line.numbered("block")?;
        if !self.blocks.insert(block) {
            return Err(line.error(format_args!("{block} is defined twice")));
        }
        while self.function.blocks.len() <= block.index() {
            self.function.new_block();
        }
        for (value, ty) in line.parenthesised(LineParser::definition)? {
            self.declare_value(&line, value, ty, block)?;
            self.function[block].params.push(value);
        }
        line.expect(":")?;
        line.expect_end()
    }

    fn declare_value(&mut self, line: &LineParser, value: Value, ty: Type, block: BasicBlock) -> Parsed<()> {
        if !self.values.insert(value) {
            return Err(line.error(format_args!("{value} is defined twice")));
        }
        self.function.reserve_values(value.index() + 1);
        self.function.define_value(value, ty, Definition::Parameter(block));
        Ok(())
    }

    fn instruction(&mut self, line: &mut LineParser, block: BasicBlock) -> Parsed<()> {
        let results = line.results()?;
        let op: Op = line.mnemonic("operation")?;
        let arguments = if line.is_at_end() { Vec::new() } else { line.separated(|line| self.argument(line))? };
        let other_args = arguments.iter().filter_map(|argument| match *argument {
            Argument::Value(value) => Some(self.function.ty(value)),
            Argument::Constant { .. } => None,
        });
        let implied = implied_type(other_args, results.first().map(|&(_, ty)| ty));
        let args: Values = arguments.iter().map(|&argument| self.value_of(argument, implied)).collect();

        let inst = self.function.new_inst(op, &args, &[], line.number as u32);
        for &(value, ty) in &results {
            self.function.define_value(value, ty, Definition::Result(inst));
            self.function[inst].results.push(value);
        }
        self.function[block].insts.push(inst);
        match (op, &*args, &*results) {
            (Op::Get(variable), _, &[(_, ty)]) => self.declare_variable(line, variable, ty),
            (Op::Set(variable), &[value], _) => self.declare_variable(line, variable, self.function.ty(value)),
            _ => Ok(()),
        }
    }

    /// A variable has the type of what it is set to or read as.
    fn declare_variable(&mut self, line: &LineParser, variable: Variable, ty: Type) -> Parsed<()> {
        if variable.index() > MAX_NUMBER {
            return Err(line.error(format_args!("{variable} has too high a number")));
        }
        while self.function.variables.len() <= variable.index() {
            self.function.variables.push(ty);
        }
        self.function.variables[variable] = ty;
        Ok(())
    }

    /// `None` if the line is an instruction.
    fn terminator(&mut self, line: &mut LineParser) -> Parsed<Option<Terminator>> {
        let terminator = if line.take("jump") {
            Terminator::Jump(self.edge(line)?)
        } else if line.take("branch") {
            let condition = self.argument(line)?;
            line.expect(",")?;
            let if_true = self.edge(line)?;
            line.expect(",")?;
            let if_false = self.edge(line)?;
            Terminator::Branch(self.value_of(condition, Type::B1), [if_true, if_false])
        } else if line.take("return") {
            let types = self.function.returns.clone();
            Terminator::Return(self.passed_values(line, &types)?)
        } else if line.take("exit") {
            Terminator::Exit
        } else if line.take("trap.") {
            Terminator::Trap(line.mnemonic("trap")?)
        } else {
            return Ok(None);
        };
        Ok(Some(terminator))
    }

    fn edge(&mut self, line: &mut LineParser) -> Parsed<Edge> {
        let block: BasicBlock = line.numbered("block")?;
        if !self.blocks.contains(block) {
            return Err(line.error(format_args!("{block} is not defined")));
        }
        let types = self.function.types(&self.function[block].params);
        Ok(Edge { block, args: self.passed_values(line, &types)? })
    }

    fn passed_values(&mut self, line: &mut LineParser, types: &[Type]) -> Parsed<Values> {
        let arguments = line.parenthesised(|line| self.argument(line))?;
        if arguments.len() != types.len() {
            return Err(line.error(format_args!(
                "{} values are passed where {} are taken",
                arguments.len(),
                types.len()
            )));
        }
        Ok(arguments.into_iter().zip(types).map(|(argument, &ty)| self.value_of(argument, ty)).collect())
    }

    fn argument(&self, line: &mut LineParser) -> Parsed<Argument> {
        if line.peek_word().starts_with('v') {
            let value: Value = line.numbered("v")?;
            if !self.values.contains(value) {
                return Err(line.error(format_args!("{value} is not defined")));
            }
            return Ok(Argument::Value(value));
        }
        let word = line.word();
        if let Ok(truth) = word.parse::<bool>() {
            return Ok(Argument::Constant { bits: truth.into(), ty: Some(Type::B1) });
        }
        let bits = match word.strip_prefix("0x") {
            Some(digits) => u64::from_str_radix(digits, 16),
            None => word.parse().map(i64::cast_unsigned),
        };
        let bits = bits.map_err(|_| line.error(format_args!("`{word}` is neither a value nor a number")))?;
        let ty = if line.take(":") { Some(line.ty()?) } else { None };
        Ok(Argument::Constant { bits, ty })
    }

    fn value_of(&mut self, argument: Argument, implied: Type) -> Value {
        match argument {
            Argument::Value(value) => value,
            Argument::Constant { bits, ty } => self.function.constant(ty.unwrap_or(implied), bits),
        }
    }
}

/// What is left of one line. It never starts with a space.
#[derive(Clone, Copy)]
struct LineParser<'a> {
    number: usize,
    rest: &'a str,
}

impl<'a> LineParser<'a> {
    fn new((number, text): (usize, &'a str)) -> LineParser<'a> {
        LineParser { number, rest: text.trim() }
    }

    fn error(&self, problem: impl ToString) -> ParseError {
        ParseError { line: self.number, problem: problem.to_string() }
    }

    fn is_at_end(&self) -> bool {
        self.rest.is_empty() || self.rest.starts_with("//")
    }

    fn is_label(&self) -> bool {
        self.rest.strip_prefix("block").is_some_and(|rest| rest.starts_with(|next: char| next.is_ascii_digit()))
    }

    fn take(&mut self, text: &str) -> bool {
        let Some(rest) = self.rest.strip_prefix(text) else { return false };
        self.rest = rest.trim_start();
        true
    }

    fn expect(&mut self, text: &str) -> Parsed<()> {
        if self.take(text) { Ok(()) } else { Err(self.error(format_args!("expected `{text}`"))) }
    }

    fn expect_end(&self) -> Parsed<()> {
        if self.is_at_end() { Ok(()) } else { Err(self.error(format_args!("unexpected `{}`", self.rest))) }
    }

    fn peek_word(&self) -> &'a str {
        let ends_word = |letter: char| !letter.is_ascii_alphanumeric() && !"_.-".contains(letter);
        &self.rest[..self.rest.find(ends_word).unwrap_or(self.rest.len())]
    }

    fn word(&mut self) -> &'a str {
        let word = self.peek_word();
        self.take(word);
        word
    }

    fn quoted(&mut self) -> Parsed<&'a str> {
        let parts = self.rest.strip_prefix('"').and_then(|rest| rest.split_once('"'));
        let (name, rest) = parts.ok_or_else(|| self.error("expected a name in quotes"))?;
        self.rest = rest.trim_start();
        Ok(name)
    }

    fn number_after(&mut self, keyword: &str) -> Parsed<u32> {
        self.expect(keyword)?;
        self.word().parse().map_err(|_| self.error(format_args!("expected a number after `{keyword}`")))
    }

    /// A name such as `v3` or `block1`.
    fn numbered<E: EntityRef>(&mut self, prefix: &str) -> Parsed<E> {
        let number = self.word().strip_prefix(prefix).and_then(|digits| digits.parse().ok());
        let number = number.filter(|&number| number <= MAX_NUMBER);
        number.map(E::new).ok_or_else(|| self.error(format_args!("expected `{prefix}` and a number")))
    }

    fn mnemonic<T: serde::de::DeserializeOwned>(&mut self, what: &str) -> Parsed<T> {
        let word = self.word();
        from_mnemonic(word).ok_or_else(|| self.error(format_args!("there is no {what} `{word}`")))
    }

    fn ty(&mut self) -> Parsed<Type> {
        self.mnemonic("type")
    }

    /// `v3: b32`
    fn definition(&mut self) -> Parsed<(Value, Type)> {
        let value = self.numbered("v")?;
        self.expect(":")?;
        Ok((value, self.ty()?))
    }

    /// The definitions before an instruction's `=`, if it has any.
    fn results(&mut self) -> Parsed<Vec<(Value, Type)>> {
        if self.clone().numbered::<Value>("v").is_err() {
            return Ok(Vec::new());
        }
        let results = self.separated(LineParser::definition)?;
        self.expect("=")?;
        Ok(results)
    }

    /// One or more items, with commas between them.
    fn separated<T>(&mut self, mut item: impl FnMut(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.take(",") {
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// A list in parentheses. An empty one needs none.
    fn parenthesised<T>(&mut self, item: impl FnMut(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>> {
        if !self.take("(") || self.take(")") {
            return Ok(Vec::new());
        }
        let items = self.separated(item)?;
        self.expect(")")?;
        Ok(items)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn error_in(body: &str) -> String {
        let text = format!("kernel \"k\" parameters 0 shared 0\nf0 = function \"k\" frame 0 {{\nblock0:\n{body}\n}}");
        parse_kernel(&text).unwrap_err().to_string()
    }

    #[test]
    fn an_error_names_its_line_and_its_cause() {
        assert_eq!(error_in("v0: b32 = frobnicate 1"), "line 4: there is no operation `frobnicate`");
        assert_eq!(error_in("v0: b32 = add v7, 1"), "line 4: v7 is not defined");
        assert_eq!(error_in("v0: b32 = lane\nv0: b32 = warp"), "line 5: v0 is defined twice");
        assert_eq!(error_in("v0: b31 = lane"), "line 4: there is no type `b31`");
        assert_eq!(error_in("jump block9"), "line 4: block9 is not defined");
        assert_eq!(error_in("jump block1(1)\nblock1:\nexit"), "line 4: 1 values are passed where 0 are taken");
        assert_eq!(error_in("exit\nexit"), "line 5: this is in no block");
        assert_eq!(error_in("exit now"), "line 4: unexpected `now`");
        assert_eq!(error_in("v99999999999: b32 = lane"), "line 4: there is no operation `v99999999999`");
    }
}
