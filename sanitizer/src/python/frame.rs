//! A frame of Python, as a finding shows it.

use understudy_ir::debug_info::SourceLine;

pub struct PythonFrame {
    pub function: String,
    pub source: SourceLine,
}
