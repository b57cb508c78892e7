//! Tells the source files of libraries from a program's own, so that a message can name the line that the user wrote.

/// nvcc names its own headers by way of its `bin` folder.
pub fn is_toolkit_file(path: &str) -> bool {
    path.contains("/bin/..") || path.starts_with("/usr/include/")
}

pub fn is_library_file(path: &str) -> bool {
    is_toolkit_file(path) || path.contains("/site-packages/")
}
