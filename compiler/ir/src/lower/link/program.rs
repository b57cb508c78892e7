//! The result of linking: every module, function, kernel and variable, with its names resolved.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use rustc_hash::FxHashMap;
use understudy_ptx::{
    Body, Function, Module, Operand, ParseError, Relocation, Space, Statement, Tuning, Validator, Variable,
};

#[derive(Debug, Default)]
pub(crate) struct LinkedProgram {
    pub modules: Vec<LinkedModule>,
    /// By [`FunctionIndex`].
    pub functions: Vec<DeclarationId>,
    /// The `.shared` variables outside functions.
    pub shared_variables: Vec<DeclarationId>,
    pub globals: Vec<Global>,
    /// The index in `globals` of each `.global` or `.const` variable that is declared inside a function.
    pub statics: FxHashMap<StaticKey, u32>,
    pub kernels: Vec<KernelInfo>,
    pub kernels_by_name: FxHashMap<String, usize>,
    pub globals_by_name: FxHashMap<String, usize>,
    /// The size of all the modules' PTX.
    pub text_bytes: usize,
    address_taken: OnceLock<Vec<FunctionIndex>>,
}

/// One module, and what its names stand for.
#[derive(Debug)]
pub(crate) struct LinkedModule {
    pub ptx: Module,
    /// False if it was built with `-fmad=false`.
    pub allows_contraction: bool,
    pub symbols: FxHashMap<String, Symbol>,
    validator: OnceLock<Result<Validator, ParseError>>,
    /// For each of the module's functions, whether its body has been found valid.
    is_valid: Box<[AtomicBool]>,
}

impl LinkedModule {
    pub fn new(ptx: Module, allows_contraction: bool) -> LinkedModule {
        let is_valid = ptx.functions.iter().map(|_| AtomicBool::new(false)).collect();
        LinkedModule { ptx, allows_contraction, symbols: FxHashMap::default(), validator: OnceLock::new(), is_valid }
    }

    /// The first call checks the module's declarations.
    pub fn validator(&self) -> Result<&Validator, ParseError> {
        self.validator.get_or_init(|| Validator::new(&self.ptx)).as_ref().map_err(ParseError::clone)
    }

    /// `index` is among the module's own functions.
    pub fn is_known_valid(&self, index: usize) -> bool {
        self.is_valid[index].load(Ordering::Relaxed)
    }

    pub fn validate_body(&self, index: usize, body: &Body<'_>) -> Result<(), ParseError> {
        if !self.is_known_valid(index) {
            self.validator()?.check_body(&self.ptx, &self.ptx.functions[index], body)?;
            self.is_valid[index].store(true, Ordering::Relaxed);
        }
        Ok(())
    }
}

/// A module, and an index in its list of functions or of variables.
#[derive(Clone, Copy, Debug)]
pub(crate) struct DeclarationId {
    pub module: usize,
    pub index: usize,
}

/// Tells apart the variables inside functions, where one name may be declared in several scopes.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct StaticKey {
    pub function: FunctionIndex,
    pub line: u32,
    pub name: String,
}

/// A function's number in the whole program.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct FunctionIndex(pub u32);

impl FunctionIndex {
    /// The value of a pointer to the function. It is not 0, and it is even: C++ marks virtual members with the low bit.
    pub fn pointer(self) -> u64 {
        const ALIGNMENT: u64 = 16;
        (u64::from(self.0) + 1) * ALIGNMENT
    }
}

/// What a name outside functions stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Symbol {
    Function(FunctionIndex),
    /// An index in [`LinkedProgram::globals`].
    Global(u32),
    /// An index in [`LinkedProgram::shared_variables`].
    Shared(u32),
    /// A variable that is declared `.extern` and defined nowhere.
    Undefined,
}

/// What is known of a kernel without reading its body.
#[derive(Clone, Debug)]
pub struct KernelInfo {
    pub name: String,
    pub parameters: Vec<Parameter>,
    /// The size of the packed parameters.
    pub parameter_bytes: u32,
    pub tuning: Tuning,
    /// The `.target` of its module: 75 for `sm_75`.
    pub architecture: u32,
    pub(crate) function: FunctionIndex,
}

/// Where one of a kernel's parameters lies among the packed bytes of them all.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Parameter {
    pub offset: u32,
    pub size: u32,
}

/// A variable that needs device memory. Its index in [`Program::globals`](crate::lower::Program::globals) is its entry
/// in the table of globals.
#[derive(Clone, Debug)]
pub struct Global {
    pub name: String,
    /// `Global` or `Const`.
    pub space: Space,
    /// A texture or surface reference has type `TexRef` or `SurfRef`, and the size of one handle.
    pub ty: understudy_ptx::Type,
    /// May be 0.
    pub size: u64,
    pub align: u32,
    pub managed: bool,
    /// Its initialiser, with pointers to functions filled in.
    pub(super) bytes: Vec<u8>,
    /// Where the addresses of other globals go, each with that global's index.
    pub(super) relocations: Vec<(Relocation, u32)>,
    /// The functions that its initialiser points to.
    pub(crate) functions: Vec<FunctionIndex>,
}

impl Global {
    /// The variable's first bytes, given the address of every global. The rest of it is zero.
    pub fn initial_bytes(&self, addresses: &[u64]) -> Vec<u8> {
        let mut bytes = self.bytes.clone();
        for (relocation, target) in &self.relocations {
            relocation.apply(&mut bytes, addresses[*target as usize]);
        }
        bytes
    }
}

impl LinkedProgram {
    pub fn function(&self, index: FunctionIndex) -> &Function {
        let id = self.functions[index.0 as usize];
        &self.modules[id.module].ptx.functions[id.index]
    }

    /// The index in `modules` of the module that holds a function.
    pub fn module_index(&self, function: FunctionIndex) -> usize {
        self.functions[function.0 as usize].module
    }

    pub fn module_of(&self, function: FunctionIndex) -> &LinkedModule {
        &self.modules[self.module_index(function)]
    }

    /// Checks a function's body, and its module's declarations, unless that has been done.
    pub fn validate_body(&self, function: FunctionIndex, body: &Body<'_>) -> Result<(), ParseError> {
        let id = self.functions[function.0 as usize];
        self.modules[id.module].validate_body(id.index, body)
    }

    pub fn shared_variable(&self, index: u32) -> &Variable {
        let id = self.shared_variables[index as usize];
        &self.modules[id.module].ptx.variables[id.index]
    }

    /// The functions that a pointer may lead to. Finding them reads every body, so it waits for an indirect call.
    pub fn address_taken_functions(&self) -> &[FunctionIndex] {
        self.address_taken.get_or_init(|| self.find_address_taken())
    }

    /// The functions that stand in an initialiser or are the source of a `mov`, anywhere in the program: a pointer may
    /// have been made by another kernel.
    fn find_address_taken(&self) -> Vec<FunctionIndex> {
        let mut taken: Vec<FunctionIndex> = self.globals.iter().flat_map(|global| &global.functions).copied().collect();
        for index in (0..self.functions.len() as u32).map(FunctionIndex) {
            let module = self.module_of(index);
            // A body that does not parse never runs, so it makes no pointers.
            for statement in module.ptx.body(self.function(index)).unwrap_or_default().statements {
                if let Statement::Instruction(instruction) = statement
                    && let ("mov", [_, Operand::Name(name)]) = (instruction.opcode, &instruction.operands[..])
                    && let Some(&Symbol::Function(function)) = module.symbols.get(*name)
                {
                    taken.push(function);
                }
            }
        }
        taken
    }
}
