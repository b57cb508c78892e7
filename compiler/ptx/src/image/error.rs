//! Why an image yields no PTX.

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ImageError {
    #[error("the image is damaged: {0}")]
    Damaged(&'static str),
    #[error("{what} has {bytes} bytes, and the limit is {} GiB", limit >> 30)]
    TooLarge { what: &'static str, bytes: u64, limit: u64 },
    #[error("there is no memory for the {0} bytes that the image decompresses to")]
    OutOfMemory(u64),
    #[error("the image is {0}, which is not supported")]
    Unsupported(&'static str),
    #[error(
        "the program's device code has no PTX, only {}. Add `-gencode arch=compute_80,code=compute_80` to nvcc's \
         options (in CMake, `80-virtual` to CMAKE_CUDA_ARCHITECTURES), then rebuild from clean",
        describe(.architectures)
    )]
    NoPtx {
        /// Those of the machine code that is there, in order and without repeats.
        architectures: Vec<u32>,
    },
}

fn describe(architectures: &[u32]) -> String {
    let names: Vec<String> = architectures.iter().map(|architecture| format!("sm_{architecture}")).collect();
    if names.is_empty() { "code in other forms".to_owned() } else { format!("machine code for {}", names.join(", ")) }
}
