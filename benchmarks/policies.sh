#!/bin/sh
# Train and score the narrow FMP and Diffusion Policy of docs/training.md. It needs the extra `policies`.
# Run again, it resumes.
set -eu
out=${1:-runs/policies}

[ -e "$out/rgb.hdf5" ] || canon-gym collect CanonLift-ID --episodes 300 --out "$out/rgb.hdf5"
[ -e "$out/l0.hdf5" ] || canon-gym canonicalize "$out/rgb.hdf5" --view l0 --out "$out/l0.hdf5"

for preset in fmp diffusion; do
    [ -e "$out/$preset" ] ||
        canon-gym train policy "$out/l0.hdf5" --preset $preset --steps 1600 --batch-size 32 --learning-rate 2e-3 \
            --set stages=1 --set resolution=48 --set crop=0.96 --set 'widths=[64,64]' --set chunk=8 --set draws=4 \
            --set ode_steps=5 --device cpu --out "$out/$preset" --logs "$out/logs/$preset"
    canon-gym eval CanonLift --policy "$out/$preset" --videos 0 --out "$out/scores/$preset"
done
