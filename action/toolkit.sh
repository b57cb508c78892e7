#!/bin/bash
# toolkit.sh VERSION DIR: lays out a CUDA toolkit from NVIDIA's wheels in DIR/nvidia/cuMAJOR, for nvcc and CMake.
set -eu
version=$1 dir=$2

if ! python3 -m pip --version > /dev/null; then
    echo "The CUDA toolkit is installed by Python's pip, which is missing (python3-pip on Debian and Ubuntu)" >&2
    exit 1
fi
PIP_ROOT_USER_ACTION=ignore python3 -m pip install --quiet --disable-pip-version-check --only-binary=:all: \
    --target "$dir" "cuda-toolkit[nvcc,cudart,cccl,nvrtc,nvjitlink,crt,nvvm]==$version.*"

# A wheel holds no links, and nvcc, nvlink, the linker and CMake look for these.
cd "$dir/nvidia/cu${version%%.*}"
ln -s lib lib64
for library in lib/lib*.so.*; do
    [ -e "${library%%.so.*}.so" ] || ln -s "${library#lib/}" "${library%%.so.*}.so"
done
mkdir -p nvvm/lib64
[ -e nvvm/lib64/libnvvm.so ] || ln -s ../../lib/libnvvm.so nvvm/lib64/libnvvm.so
