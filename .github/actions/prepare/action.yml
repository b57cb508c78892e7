name: Prepare
description: What this repository's workflows need before `cargo xtask`

runs:
  using: composite
  steps:
    - name: Select Rust
      shell: bash
      run: rustup toolchain install 1.95.0 --profile minimal --component clippy,rustfmt && rustup default 1.95.0
    - name: Add LLVM's package source
      shell: bash
      run: |
        curl -fsSL https://apt.llvm.org/llvm-snapshot.gpg.key | sudo tee /etc/apt/trusted.gpg.d/llvm.asc > /dev/null
        echo 'deb https://apt.llvm.org/noble/ llvm-toolchain-noble-22 main' | sudo tee /etc/apt/sources.list.d/llvm.list
