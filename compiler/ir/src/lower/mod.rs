//! Lowers PTX to the kernel IR.
//!
//! A [`Program`] is a set of linked PTX modules. It lists its kernels and variables at once, and lowers a kernel, with
//! the functions that it calls, only when asked. Registers become IR variables, which mem2reg later puts in SSA form.
//!
//! Each layer uses only those listed before it:
//!
//! | Modules | Job |
//! |---|---|
//! | `error`, `types` | Errors, and PTX's types as IR types |
//! | `link` | Resolves the names of all modules, without reading a body |
//! | `calling_convention`, `shared_layout`, `scope`, `kernel_state`, `source_lines` | What lowering keeps track of |
//! | `context` | The state of one function, and the reading of modifiers, operands and addresses |
//! | `instructions` | The meaning of each instruction, and the table of them all |
//! | `function`, `kernel`, `program` | Lower a body, lower a kernel with its callees, and answer the driver |

mod calling_convention;
mod context;
mod error;
mod function;
mod instructions;
mod kernel;
mod kernel_state;
mod link;
mod program;
mod scope;
mod shared_layout;
mod source_lines;
mod types;

pub use error::{LoadError, LowerError, Problem};
pub use instructions::instruction_list;
pub use kernel::LowerOptions;
pub use link::{Global, KernelInfo, Parameter};
pub use program::Program;
