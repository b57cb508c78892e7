//! Checks a function's statements in order, keeping track of its scopes.
//!
//! Only a label may be used before it is declared. Such a use waits until the scope that declares the label closes.

use super::declaration;
use super::instruction::InstructionChecker;
use super::scope::{NameScopes, Named, Origin};
use super::symbols::ModuleSymbols;
use crate::ast::{Body, Statement, TargetKind};
use crate::declarations::{Function, Variable};
use crate::limits;
use crate::module::Module;
use crate::parse::ParseError;
use crate::types::Space;

struct BodyChecker<'a> {
    module: &'a Module,
    function: &'a Function,
    names: NameScopes<'a>,
    instructions: InstructionChecker,
    /// The uses of labels that are not yet declared, with their lines.
    forward_references: Vec<(&'a str, u32)>,
    /// For each nested scope, how many of those came before it.
    references_before_scope: Vec<usize>,
    constant_bytes: u64,
    shared_bytes: u64,
}

pub(super) fn check<'a>(
    module: &'a Module,
    symbols: &'a ModuleSymbols,
    constant_bytes: u64,
    function: &'a Function,
    body: &'a Body<'a>,
) -> Result<(), ParseError> {
    let mut checker = BodyChecker {
        module,
        function,
        names: NameScopes::new(module, symbols, function.line),
        instructions: InstructionChecker::default(),
        forward_references: Vec::new(),
        references_before_scope: Vec::new(),
        constant_bytes,
        shared_bytes: 0,
    };
    checker.function(body).map_err(|message| ParseError::invalid(checker.names.line, message))
}

impl<'a> BodyChecker<'a> {
    fn function(&mut self, body: &'a Body<'a>) -> Result<(), String> {
        let prototype = &self.function.prototype;
        for (formals, origin) in [(&prototype.returns, Origin::Result), (&prototype.params, Origin::Parameter)] {
            for formal in formals.iter().filter(|formal| formal.name != "_") {
                self.names.declare(&formal.name, Named::Variable(formal, origin))?;
            }
        }
        for statement in &body.statements {
            self.statement(statement)?;
        }
        self.close_scope();
        match self.forward_references.first() {
            Some(&(label, line)) => {
                self.names.line = line;
                self.names.look_up(label)?;
                Err(format!("`{label}` is not a label"))
            }
            None => Ok(()),
        }
    }

    fn statement(&mut self, statement: &'a Statement<'a>) -> Result<(), String> {
        match statement {
            Statement::Open if self.references_before_scope.len() == limits::SCOPES => {
                return Err(format!("scopes are nested more than {} deep", limits::SCOPES));
            }
            Statement::Open => {
                self.names.open();
                self.references_before_scope.push(self.forward_references.len());
            }
            Statement::Close => self.close_scope(),
            Statement::Variable(variable) => self.variable(variable)?,
            Statement::Function(function) => {
                self.names.line = function.line;
                declaration::check_function(self.module, function)?;
                if !matches!(self.names.local(&function.name), Some(Named::Function(_))) {
                    self.names.declare(&function.name, Named::Function(function))?;
                }
            }
            Statement::Label { name, line } => {
                self.names.line = *line;
                self.names.declare(name, Named::Label)?;
            }
            Statement::Targets { name, kind, targets, line } => {
                self.names.line = *line;
                let named = self.targets(*kind, targets)?;
                self.names.declare(name, named)?;
            }
            Statement::Prototype { name, prototype, line } => {
                self.names.line = *line;
                declaration::check_prototype(self.module, prototype)?;
                self.names.declare(name, Named::Prototype(prototype))?;
            }
            Statement::Instruction(instruction) => {
                self.names.line = instruction.line;
                if let Some(label) = self.instructions.check(&self.names, instruction)? {
                    self.use_label(label);
                }
            }
        }
        Ok(())
    }

    fn use_label(&mut self, label: &'a str) {
        if !matches!(self.names.local(label), Some(Named::Label)) {
            self.forward_references.push((label, self.names.line));
        }
    }

    fn close_scope(&mut self) {
        let first = self.references_before_scope.pop().unwrap_or(0);
        let mut waiting = self.forward_references.split_off(first);
        waiting.retain(|(label, _)| !matches!(self.names.local(label), Some(Named::Label)));
        self.forward_references.append(&mut waiting);
        self.names.close();
    }

    fn targets(&mut self, kind: TargetKind, targets: &'a [String]) -> Result<Named<'a>, String> {
        for target in targets {
            match kind {
                TargetKind::Branch => self.use_label(target),
                TargetKind::Call if matches!(self.names.look_up(target)?, Named::Function(_)) => {}
                TargetKind::Call => return Err(format!("`{target}` is not a function")),
            }
        }
        Ok(if kind == TargetKind::Branch { Named::BranchTargets } else { Named::CallTargets(targets) })
    }

    fn variable(&mut self, variable: &'a Variable) -> Result<(), String> {
        self.names.line = variable.line;
        declaration::check_variable(self.module, variable, Origin::Body)?;
        if variable.space == Space::Const {
            self.constant_bytes = declaration::place(self.constant_bytes, variable);
            declaration::check_constant_bytes(self.constant_bytes)?;
        }
        if variable.space == Space::Shared && self.function.is_entry {
            self.shared_bytes = declaration::place(self.shared_bytes, variable);
            let limit = self.module.target.max_static_shared_bytes();
            if self.shared_bytes > limit {
                return Err(format!("{} bytes of static shared memory exceed the limit of {limit}", self.shared_bytes));
            }
        }
        self.names.declare(&variable.name, Named::Variable(variable, Origin::Body))
    }
}
