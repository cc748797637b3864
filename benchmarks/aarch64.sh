#!/usr/bin/env bash
# Run the kernels' reference tests on aarch64, under qemu-user.
#
#     benchmarks/aarch64.sh DIRECTORY [PYTEST ARGUMENTS...]
#
# It needs qemu-aarch64, micromamba and pip. The first call installs an aarch64 Python and its libraries in DIRECTORY.
set -euo pipefail
directory=$(realpath -m "$1")
shift
cd "$(dirname "$0")/.."

if [ ! -d "$directory/site-packages/numba" ]; then
  micromamba create --yes --quiet --prefix "$directory/python" --platform linux-aarch64 --channel conda-forge \
    "python=$(cat .python-version)" sysroot_linux-aarch64
  python -m pip install --quiet --target "$directory/site-packages" --only-binary=:all: \
    --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 \
    click hypothesis numba numpy pyarrow pydantic pytest tqdm
fi
if [ $# -eq 0 ]; then
  # A test that starts a process cannot run here, since the host's kernel does not execute aarch64 programs.
  set -- tests/numerics/test_{simd,key_index}.py tests/models/{glove,word2vec} tests/vectors/test_transform_tasks.py -k "not generic_cpu"
fi
# Under emulation LLVM reads the host's /proc/cpuinfo, so the target is named: the core of AWS Graviton2.
export NUMBA_CPU_NAME=neoverse-n1 NUMBA_CPU_FEATURES=+neon,+fp-armv8,+lse
export XDG_CACHE_HOME="$directory/cache" PYTHONPATH="$directory/site-packages"
exec qemu-aarch64 -cpu neoverse-n1 -L "$directory/python/aarch64-conda-linux-gnu/sysroot" \
  "$directory/python/bin/python3" -m pytest -m "not spark" "$@"
