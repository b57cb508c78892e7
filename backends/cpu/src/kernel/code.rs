//! A kernel's compiled code, loaded, with the entry of whichever form the compiler chose.

use understudy_ir::abi;

use super::machine::Machine;
use crate::loader::LoadedObject;
use crate::sys::convention::compiled_function;

/// [`abi::WARP_LOOPS_ENTRY`]
pub type FastEntry = compiled_function!(&mut Machine, u32);
/// [`abi::COROUTINE_ENTRY`]
pub type TurnEntry = compiled_function!(&mut Machine, u32, u32);
/// [`abi::FALLBACK_ENTRY`]
pub type GeneralEntry = compiled_function!(&mut Machine, u32, u32, u32);

#[derive(Clone, Copy)]
pub enum Entry {
    Fast { entry: FastEntry, frame_bytes: u64 },
    Turns { entry: TurnEntry, frame_bytes: u64 },
    General(GeneralEntry),
}

pub struct Code {
    pub object: LoadedObject,
    pub entry: Entry,
}

impl Code {
    pub fn load(bytes: &[u8]) -> Result<Code, String> {
        use std::mem::transmute;
        let object = LoadedObject::load(bytes).map_err(|error| error.to_string())?;
        let entries =
            [abi::WARP_LOOPS_ENTRY, abi::COROUTINE_ENTRY, abi::FALLBACK_ENTRY].map(|name| object.symbol(name));
        // SAFETY: the object is from this build's compiler, and the ABI gives these symbols these types.
        let entry = unsafe {
            match (entries, object.symbol(abi::FRAME_BYTES_SYMBOL).map(|size| size.cast::<u64>().read())) {
                ([Some(entry), ..], Some(frame_bytes)) => {
                    Entry::Fast { entry: transmute::<*const u8, FastEntry>(entry), frame_bytes }
                }
                ([_, Some(entry), _], Some(frame_bytes)) => {
                    Entry::Turns { entry: transmute::<*const u8, TurnEntry>(entry), frame_bytes }
                }
                ([.., Some(entry)], _) => Entry::General(transmute::<*const u8, GeneralEntry>(entry)),
                _ => return Err("the compiled object has no entry".into()),
            }
        };
        Ok(Code { object, entry })
    }
}
