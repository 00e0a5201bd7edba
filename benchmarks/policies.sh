#!/bin/sh
# Train and score the narrow FMP, Diffusion Policy and SmolVLA twins of docs/training.md and docs/smolvla.md.
# About 70 minutes on one core, with the extras `policies` and `lerobot`. Run again, it resumes.
set -eu
out=${1:-runs/policies}

for episodes in 100 300; do
    [ -e "$out/demos$episodes.hdf5" ] ||
        canon-gym collect CanonLift-ID --episodes $episodes --out "$out/demos$episodes.hdf5"
done

train() {
    name=$1
    shift
    [ -e "$out/$name" ] ||
        canon-gym train policy "$@" --batch-size 32 --device cpu --out "$out/$name" --logs "$out/logs/$name"
    canon-gym eval CanonLift --policy "$out/$name" --videos 0 --out "$out/scores/$name"
}

for preset in fmp diffusion; do
    train "$preset-l0" "$out/demos300.hdf5" --preset $preset --view l0 --steps 1600 --learning-rate 2e-3 \
        --set stages=1 --set resolution=48 --set crop=0.96 --set 'widths=[64,64]' --set chunk=8 --set draws=4 \
        --set ode_steps=5
done

for view in l0 rgb; do
    train "smolvla-$view" "$out/demos100.hdf5" --preset smolvla --view $view --steps 2000 --learning-rate 1e-3 \
        --set base=HuggingFaceTB/SmolVLM2-500M-Video-Instruct --set num_vlm_layers=2 \
        --set expert_width_multiplier=0.25 --set 'resize_imgs_with_padding=[64,64]' --set chunk_size=8 --set num_steps=5
done
