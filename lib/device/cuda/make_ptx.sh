#!/bin/sh
# Prints the PTX of kernels.c. After a change to the kernels: lib/device/cuda/make_ptx.sh >lib/device/cuda/kernels.ptx
# It needs clang, and no CUDA toolkit; one that is installed is kept out, since it would raise the PTX version.
set -eu
cd "$(dirname "$0")"
echo "// Made by make_ptx.sh from sources with the SHA-256 $(cat kernels.h kernels.c | sha256sum | cut -c1-64)"
"${CLANG:-clang}" -x cuda --target=x86_64-linux-gnu --cuda-device-only --cuda-gpu-arch=sm_70 --cuda-path=/nonexistent \
    -nocudainc -nocudalib -ffreestanding -ffp-contract=off -O3 -Wall -Wextra -Werror -I../.. -S -o - kernels.c
