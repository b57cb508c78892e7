#!/bin/sh
# The linker of a release; its name tells rustc what kind it is. `cargo xtask dist` copies it beside the files it names.
# Cargo does not notice a change to any of them, so delete target/portable after one.
#
# - The folder comes first on the search path, and has only archives: so C++'s library, zlib and zstd are linked in.
# - GCC's own specs replace conda's, which would add a run path into the toolchain.
# - The kernel cache knows a compiler by its build ID, so that a restored cache suits a fresh installation.
# - A library may otherwise leave undefined a function that only a newer glibc has, which auditwheel does not see.
here=$(dirname "$0")
exec "$(cat "$here/gcc")" -specs="$here/specs" -L"$here" -Wl,--build-id,--no-undefined -fPIC "$here/missing.c" "$@"
