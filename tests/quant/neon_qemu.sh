#!/usr/bin/env bash
# Cross-compiles the kernels and their comparison for 64-bit Arm, and runs it under qemu-user.
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

aarch64-linux-gnu-gcc -std=c11 -O3 -static -ffp-contract=off -D_GNU_SOURCE \
    -Wall -Wextra -Wshadow -Wconversion -Wno-sign-conversion -Werror -I "$root/lib" \
    "$root"/lib/quant/kernels*.c "$root/tests/quant/test_kernels.c" -lm -o "$work/test_kernels"
qemu-aarch64 "$work/test_kernels" neon
