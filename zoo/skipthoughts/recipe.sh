#!/usr/bin/env bash
# Train the packaged skip-thought model on the seven novels listed in README.md.
# Usage: recipe.sh CORPUS_DIRECTORY OUTPUT_DIRECTORY
set -euo pipefail
script_directory=$(dirname "$0") corpus_directory=$1 output_directory=$2
keras-nli pretrain --corpus "$corpus_directory" --out "$output_directory" --resume
cp "$output_directory/skipthoughts.npz" "$script_directory/../../keras_nli/zoo/weights/"
cp "$output_directory/metrics.json" "$script_directory/results.json"
