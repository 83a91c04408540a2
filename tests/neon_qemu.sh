#!/usr/bin/env bash
# neon_qemu.sh FOLDER TEST: cross-compiles a folder's kernels and their comparison for 64-bit Arm, and runs it under
# qemu-user. Both paths start at the repository's root.
set -euo pipefail

cd "$(dirname "${BASH_SOURCE[0]}")/.."
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

aarch64-linux-gnu-gcc -std=c11 -O3 -static -ffp-contract=off -D_GNU_SOURCE \
    -Wall -Wextra -Wshadow -Wconversion -Wno-sign-conversion -Werror -I lib \
    "$1"/kernels*.c "$2" -lm -o "$work/test_kernels"
qemu-aarch64 "$work/test_kernels" neon
