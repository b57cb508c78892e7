//! The system's errors as the back end's.

use std::io;

use understudy_backend::Error;

pub fn system_error(error: io::Error) -> Error {
    if error.kind() == io::ErrorKind::OutOfMemory { Error::OutOfMemory } else { Error::System(error.to_string()) }
}
