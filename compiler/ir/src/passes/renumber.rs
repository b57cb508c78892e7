//! Numbers blocks, values and call sites in the order of the CFG, so that equal kernels make equal compile requests.

use crate::analysis::Cfg;
use crate::{Function, abi};

pub fn run(function: &mut Function) {
    *function = function.compacted(&Cfg::new(function).order);
    for (site, inst) in (0..).zip(abi::call_sites(function)) {
        function[inst].site = site;
    }
}
