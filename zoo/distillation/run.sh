#!/usr/bin/env bash
# Train the packaged entries. Usage: run.sh {small,full} CORPORA_DIRECTORY WORK_DIRECTORY
set -euo pipefail
script_directory=$(dirname "$0") recipe_size=$1 corpora_directory=$2 work_directory=$3
word_level_entries=(esim_bilinear esim esim_concat re2 match_lstm decomposable decomposable_intra bilstm lstm rnn sum_of_words)

python "$script_directory/prepare_evaluation.py" "$work_directory" "$corpora_directory"
python "$script_directory/prune_vocabulary.py" "$work_directory"
if [ "$recipe_size" = small ]; then
  python "$script_directory/small_recipe.py" "$work_directory" label
  python "$script_directory/small_recipe.py" "$work_directory" train
  python "$script_directory/package.py" "$work_directory" deberta_xsmall
  python "$script_directory/small_word_recipe.py" "$work_directory"
  python "$script_directory/refit_head.py" "$work_directory"
  python "$script_directory/package.py" "$work_directory" deberta_xsmall
  mkdir -p "$work_directory/initial_tasks"
  cp -n "$script_directory"/../{../keras_nli/zoo/weights/deberta_xsmall.npz,deberta_xsmall/recipe.json} "$work_directory/initial_tasks"
  python "$script_directory/task_recipe.py" "$work_directory" label
  python "$script_directory/task_recipe.py" "$work_directory" train
  [ -d "$work_directory/initial" ] || cp -r "$script_directory/../../keras_nli/zoo/weights" "$work_directory/initial"
  for name in "${word_level_entries[@]}"; do
    python "$script_directory/train.py" "$work_directory" small_word_recipe "$name"
  done
else
  [ -f "$work_directory/generated.parquet" ] || python "$script_directory/generate_pairs.py" "$work_directory" 60 250
  python "$script_directory/derive_pairs.py" "$work_directory"
  KERAS_BACKEND=jax python "$script_directory/label_pairs.py" "$work_directory"
  for name in deberta_xsmall "${word_level_entries[@]}"; do
    KERAS_BACKEND=jax python "$script_directory/train.py" "$work_directory" full_recipe "$name"
  done
fi
python "$script_directory/package.py" "$work_directory" deberta_xsmall "${word_level_entries[@]}"
python "$script_directory/../measure.py" accuracy "$corpora_directory"
python "$script_directory/../measure.py" throughput "$corpora_directory"
python "$script_directory/../cards.py"
python -m keras_nli.cli.catalog
