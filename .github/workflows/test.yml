name: Test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  linux:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - uses: ./.github/actions/prepare
      - uses: actions/cache@v4
        with:
          path: |
            ~/.cache/understudy-tools
            ~/.cargo/registry
            target
          key: linux-${{ hashFiles('Cargo.lock', 'xtask/src/install/*', 'action/toolkit.sh') }}
      - run: cargo xtask test
