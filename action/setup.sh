#!/bin/bash
# The action's first step: installs Understudy and a toolkit, and activates both for the rest of the job.
set -euo pipefail
scripts=$(dirname "$0")
home=$RUNNER_TEMP/understudy
tarball="understudy-x86_64-linux.tar.gz"
version=$(sed -n '/^\[workspace.package\]/,/^$/s/^version = "\(.*\)"$/\1/p' "$scripts/../Cargo.toml")

# The message may quote an input, which must not start a line of its own.
fail() {
    local message=${1//%/%25}
    echo "::error title=Understudy::${message//[$'\r\n']/ }"
    exit 1
}

set_variable() {
    export "$1=$2"
    echo "$1=$2" >> "$GITHUB_ENV"
}

# The release that has this action's own version.
download() {
    [ -n "${ACTION_REPOSITORY:-}" ] || fail "a local copy of the action has no release to install: give it an archive"
    command -v curl > /dev/null || fail "curl is needed to fetch the release: install it first"
    local release=$GITHUB_SERVER_URL/$ACTION_REPOSITORY/releases/download/v$version file
    for file in SHA256SUMS "$tarball"; do
        curl --fail --silent --show-error --location --retry 3 --output "$home/$file" "$release/$file" ||
            fail "cannot fetch $release/$file: use the action at the tag of a release"
    done
    (cd "$home" && grep " $tarball\$" SHA256SUMS | sha256sum --check --status) ||
        fail "$release/$tarball does not match its checksum"
}

install_toolkit() {
    local dir=$RUNNER_TOOL_CACHE/understudy-cuda/$1
    local prefix=$dir/nvidia/cu${1%%.*}
    # A runner of one's own keeps the folder between jobs.
    if [ ! -e "$dir/.installed" ]; then
        rm -rf "$dir"
        bash "$scripts/toolkit.sh" "$1" "$dir" || fail "cannot install CUDA $1 from NVIDIA's wheels"
        touch "$dir/.installed"
    fi
    set_variable CUDA_PATH "$prefix"
    set_variable CUDA_HOME "$prefix"
    set_variable CUDACXX "$prefix/bin/nvcc"
    set_variable LD_LIBRARY_PATH "$prefix/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
    echo "$prefix/bin" >> "$GITHUB_PATH"
}

start_counting() {
    [ -e "$home/launch_counter" ] || head -c 8 /dev/zero > "$home/launch_counter"
    set_variable UNDERSTUDY_INTERNAL_TALLY "$home/launch_counter"
    cp -R "$scripts/summary" "$scripts/summary.sh" "$home"
    if [ "$GITHUB_WORKSPACE/../../_temp" -ef "$RUNNER_TEMP" ]; then
        echo "summary=true" >> "$GITHUB_OUTPUT"
    else
        echo "::notice title=Understudy::There will be no summary, since this runner's folders are not the usual ones"
    fi
}

[ "$(uname -sm)" = "Linux x86_64" ] || fail "the action needs Linux on x86-64, and this is $(uname -sm)"
cuda=${INPUT_CUDA_VERSION:-}
if [ -n "$cuda" ]; then
    # YAML turns 13.0 without quotes into 13.
    [[ $cuda != *.* ]] && cuda=$cuda.0
    [[ $cuda =~ ^[0-9]+(\.[0-9]+){1,2}$ ]] || fail "'$INPUT_CUDA_VERSION' is not a cuda-version: use one such as 13.0"
    [ "${cuda%%.*}" -ge 13 ] ||
        fail "NVIDIA's wheels have nvcc only from CUDA 13.0: install CUDA $cuda yourself, and leave cuda-version out"
fi

mkdir -p "$home"
[ -n "${INPUT_ARCHIVE:-}" ] || download
archive=${INPUT_ARCHIVE:-$home/$tarball}
tar --extract --gzip --no-same-owner --directory "$home" < "$archive" || fail "cannot unpack $archive"
understudy=$home/understudy/understudy
[ -x "$understudy" ] || fail "$archive is not Understudy's tarball"

[ -z "$cuda" ] || install_toolkit "$cuda"
export UNDERSTUDY_CACHE_DIR=${UNDERSTUDY_CACHE_DIR:-$home/cache}
start_counting
"$understudy" env --format plain >> "$GITHUB_ENV"
"$understudy" env --format path >> "$GITHUB_PATH"
echo "cache-prefix=understudy-$version-$GITHUB_JOB-${JOB_INDEX:-0}-" >> "$GITHUB_OUTPUT"
"$understudy" --version
