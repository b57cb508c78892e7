name: Release

# A tag such as v0.1.0 is published. A run by hand only builds and checks.
on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  build:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
        with:
          # `cargo install --git` cannot fetch from a shallow clone.
          fetch-depth: 0
      - name: Compare the tag with the version
        if: github.ref_type == 'tag'
        run: grep --line-regexp --fixed-strings "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
      - uses: ./.github/actions/prepare
      - run: cargo xtask test
      - run: cargo xtask dist --check
      - uses: actions/upload-artifact@v4
        with:
          name: dist
          path: target/dist

  # The tests run the action's scripts. Only GitHub can run the action.
  action:
    needs: build
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          name: dist
          path: dist
      - run: sudo apt-get update && sudo apt-get install --yes libgtest-dev
      - uses: ./
        with:
          archive: dist/understudy-x86_64-linux.tar.gz
          cuda-version: "13.0"
      - run: cmake -S tests/projects/cmake -B build -DCMAKE_CUDA_ARCHITECTURES=native && cmake --build build
      - run: understudy run --require-gpu-use ctest --test-dir build

  github:
    if: github.event_name == 'push'
    needs: action
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: dist
          path: dist
      - run: gh release create "$GITHUB_REF_NAME" dist/* --repo "$GITHUB_REPOSITORY" --verify-tag --generate-notes
        env:
          GH_TOKEN: ${{ github.token }}

  pypi:
    if: vars.PUBLISH_TO_PYPI == 'true'
    needs: github
    runs-on: ubuntu-24.04
    environment: pypi
    permissions:
      id-token: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: dist
          path: dist
      - run: rm dist/*.tar.gz dist/*.zip dist/SHA256SUMS
      - uses: pypa/gh-action-pypi-publish@release/v1
