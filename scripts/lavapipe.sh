#!/bin/sh
# Install Mesa's lavapipe, a Vulkan driver for the CPU, under .tools/ of this clone. canon_gym finds it there.
set -eu

prefix=$(cd "$(dirname "$0")/.." && pwd)/.tools/lavapipe

# The manifest names the library by its full path, so one in a clone that has moved is made again.
if grep -qsF "$prefix/lib/libvulkan_lvp.so" "$prefix"/share/vulkan/icd.d/lvp_icd*.json && [ -f "$prefix/lib/libvulkan_lvp.so" ]; then
    exit 0
fi

for installer in micromamba mamba conda; do
    if command -v "$installer" >/dev/null; then
        echo "Installing mesa-lavapipe in $prefix" >&2
        rm -rf "$prefix"
        exec "$installer" create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge mesa-lavapipe
    fi
done

echo "lavapipe comes from conda-forge, and none of micromamba, mamba and conda is on PATH. Install one, and run $0 again." >&2
exit 1
