//! The functions of NVIDIA's that we interpose on.

#[derive(Clone, Copy)]
pub enum Intercepted {
    CompileProgram,
    CreateLink,
    AddData,
    AddFile,
}

impl Intercepted {
    /// This sees every `dlsym` of the process, those of an allocator that is starting up too. It must not allocate.
    pub fn named(symbol: &[u8]) -> Option<Self> {
        // nvJitLink's header turns `nvJitLinkCreate` into `__nvJitLinkCreate_13_0`.
        let plain = match symbol.strip_prefix(b"__") {
            Some(versioned) => versioned.split(|&byte| byte == b'_').next()?,
            None => symbol,
        };
        match plain {
            b"nvrtcCompileProgram" => Some(Self::CompileProgram),
            b"nvJitLinkCreate" => Some(Self::CreateLink),
            b"nvJitLinkAddData" => Some(Self::AddData),
            b"nvJitLinkAddFile" => Some(Self::AddFile),
            _ => None,
        }
    }
}
