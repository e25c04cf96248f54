"""The tuner of `keras-nli tune`. Each trial trains and checkpoints as `keras-nli train` does."""

import gc
import json
import math
import shutil
import time
import traceback
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import keras
import keras_tuner
import pandas as pd
import tensorflow as tf
from keras_tuner.engine.trial import Trial, TrialStatus
from keras_tuner.errors import FailedTrialError

from keras_nli.model import NLIModel
from keras_nli.training import checkpoint, distribution, fit_best
from keras_nli.training.checkpoint import FrozenWeightsError, Progress
from keras_nli.training.run_directory import CHECKPOINT_FILE
from keras_nli.tuning.hypermodel import SearchError, ZooHyperModel, convert_trial_errors
from keras_nli.tuning.oracles import ACCURACY, BALANCED_ACCURACY, uses_defaults
from keras_nli.utils.atomic import atomic_write, write_json
from keras_nli.utils.types import Config

PROJECT_NAME = "search"
OUTCOME_FILE = "outcome.json"
IDLE_POLL_SECONDS = 0.5


class SearchTuner(keras_tuner.Tuner):
    """Runs trials. Processes exchange the search's status and the trials' outcomes through the project directory."""

    def __init__(
        self, oracle: keras_tuner.Oracle, hypermodel: ZooHyperModel, output_directory: Path, mixed_precision: bool
    ) -> None:
        # Passing `hypermodel` would make keras-tuner build a model for every conditional scope.
        super().__init__(oracle, directory=str(output_directory), project_name=PROJECT_NAME)
        self.zoo_hypermodel, self.mixed_precision = hypermodel, mixed_precision
        self.on_batch_end: Callable[[], None] = lambda: None  # can raise `SearchError` to stop the search
        self._status_path, self._is_idle = Path(self.project_dir, "status.json"), False

    def write_status(self, remaining_seconds: float, finished: bool) -> None:
        deadline = time.time() + remaining_seconds if math.isfinite(remaining_seconds) else None
        write_json(self._status_path, {"deadline": deadline, "finished": finished})

    def read_status(self) -> Config:
        return _read_optional_json(self._status_path)

    def read_outcome(self, trial: Trial) -> Config:
        """Return `worker`, `seconds`, and `epochs` or `error` and `traceback`. Empty if the worker was killed."""
        return _read_optional_json(self._get_trial_path(trial.trial_id, OUTCOME_FILE))

    def pre_create_trial(self) -> None:
        if self._is_idle:  # keras-tuner would busy-wait while Hyperband waits for other workers
            time.sleep(IDLE_POLL_SECONDS)
        self._is_idle = True

    def run_trial(self, trial: Trial, pairs: pd.DataFrame, validation: pd.DataFrame) -> dict[str, float]:
        self._is_idle, start_time = False, time.monotonic()
        outcome: Config = {"worker": self.tuner_id}
        try:
            with convert_trial_errors():
                progress = self._train_model(trial, pairs, validation)
            outcome["epochs"] = progress.epoch
            return progress.best_logs
        except SearchError:
            raise
        except FrozenWeightsError as error:  # the search can still resume with the original weights
            raise SearchError(str(error)) from error
        except OSError as error:
            raise SearchError(f"{error}. Fix the cause, then repeat the command with --resume.") from error
        except Exception as error:
            outcome["error"] = str(error) if isinstance(error, FailedTrialError) else f"{type(error).__name__}: {error}"
            outcome["traceback"] = traceback.format_exc()
            return {ACCURACY: 0.0, BALANCED_ACCURACY: 0.0}  # raising would make keras-tuner print the traceback
        finally:
            outcome["seconds"] = time.monotonic() - start_time
            write_json(self._get_trial_path(trial.trial_id, OUTCOME_FILE), outcome)

    def on_trial_end(self, trial: Trial) -> None:
        if error := self.read_outcome(trial).get("error"):
            trial.status, trial.message = TrialStatus.FAILED, error
        super().on_trial_end(trial)

    def _train_model(self, trial: Trial, pairs: pd.DataFrame, validation: pd.DataFrame) -> Progress:
        _, model = self._build_models(trial)
        values, checkpoint_path = trial.hyperparameters.values, self._get_trial_path(trial.trial_id, CHECKPOINT_FILE)
        if "tuner/trial_id" in values and not checkpoint_path.exists():
            # Promoted by Hyperband. Without its parent's checkpoint, it restarts and reaches the same weights.
            with suppress(FileNotFoundError), atomic_write(checkpoint_path) as temporary_path:
                shutil.copy(self._get_trial_path(values["tuner/trial_id"], CHECKPOINT_FILE), temporary_path)
        model.recipe = replace(model.recipe, epochs=min(model.recipe.epochs, values.get("tuner/epochs", math.inf)))
        deadline = None if uses_defaults(trial) else self.read_status()["deadline"]

        def check_deadline(epoch: int, logs: Mapping[str, float]) -> None:
            model.stop_training = deadline is not None and time.time() > deadline

        callback = keras.callbacks.LambdaCallback(
            on_epoch_end=check_deadline, on_train_batch_end=lambda batch, logs: self.on_batch_end()
        )
        examples = (self.zoo_hypermodel.make_examples(model, split) for split in (pairs, validation))
        seed = self.zoo_hypermodel.seed or 0
        return fit_best(model, *examples, seed=seed, checkpoint_path=checkpoint_path, callbacks=[callback])

    def _build_models(self, trial: Trial) -> tuple[NLIModel, NLIModel]:
        """Return the trial's float32 model, and the model to train, which is a clone with mixed precision."""
        keras.backend.clear_session()
        gc.collect()
        model = self.zoo_hypermodel.build(trial.hyperparameters)
        return model, distribution.clone_for_strategy(model, tf.distribute.get_strategy(), self.mixed_precision)

    def restore_model(self, trial: Trial) -> tuple[NLIModel, Progress]:
        """Return a completed trial's model at its best epoch, and its progress."""
        model, training_model = self._build_models(trial)
        training_model.build_optimizer()
        progress = checkpoint.restore_checkpoint(self._get_trial_path(trial.trial_id, CHECKPOINT_FILE), training_model)
        progress.restore_best_weights(model)
        return model, progress

    def delete_checkpoint(self, trial: Trial) -> None:
        self._get_trial_path(trial.trial_id, CHECKPOINT_FILE).unlink(missing_ok=True)

    def save(self) -> None:
        """Do nothing: the oracle saves its state, and the tuner has none."""

    def _get_trial_path(self, trial_id: str, file_name: str) -> Path:
        return Path(self.get_trial_dir(trial_id), file_name)


def _read_optional_json(path: Path) -> Config:
    return json.loads(path.read_bytes()) if path.exists() else {}
