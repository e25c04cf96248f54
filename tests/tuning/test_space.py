import keras_tuner
import pytest

from keras_nli import InputError, zoo
from keras_nli.tuning import Range, ZooHyperModel

TRAINING_SETTINGS = {"learning_rate", "dropout", "l2", "clipnorm", "batch_size", "optimizer", "train_vectors"}


def sample_trials(hypermodel, directory, trial_count=20, hp=None):
    """Return the entry name and the settings of each trial that keras-tuner's random search would run."""
    hp = hp or keras_tuner.HyperParameters()
    hypermodel.declare_hyperparameters(hp)
    oracle = keras_tuner.oracles.RandomSearchOracle("val_accuracy", trial_count, 1, hp)
    oracle._set_project_dir(directory, "search")
    oracle.verbose = 0
    trials = [oracle.create_trial(f"tuner{index}") for index in range(trial_count)]
    return [hypermodel.space.get_trial_settings(trial.hyperparameters) for trial in trials]


def get_varying_settings(trials):
    return {name for name in trials[0][1] if len({settings[name] for _, settings in trials}) > 1}


def test_pretrained_search_preserves_weight_shapes(tmp_path):
    assert get_varying_settings(sample_trials(ZooHyperModel("esim"), tmp_path)) == TRAINING_SETTINGS


def test_search_from_scratch_includes_units_scorer_and_vectors(tmp_path):
    trials = sample_trials(ZooHyperModel("esim", pretrained=False, vectors=["news.txt", "web.txt"]), tmp_path)
    assert get_varying_settings(trials) == TRAINING_SETTINGS | {"units", "scorer", "vectors"}


@pytest.mark.parametrize("name", [name for name in zoo.names() if zoo.entry(name).search_space(False)])
def test_entry_accepts_samples_of_its_space(name, tmp_path):
    for pretrained in (False, True):
        trials = sample_trials(ZooHyperModel(name, pretrained=pretrained), tmp_path, trial_count=3)
        assert get_varying_settings(trials)
        for _, settings in trials:
            assert settings.items() <= zoo.entry(name).resolve_settings(pretrained, settings).items()


def test_learning_rate_is_scaled_per_optimizer(tmp_path):
    trials = [settings for _, settings in sample_trials(ZooHyperModel("esim", pretrained=False), tmp_path)]
    assert {settings["optimizer"] for settings in trials} == {"adam", "adadelta", "rmsprop"}
    for settings in trials:
        assert (settings["learning_rate"] > 0.01) == (settings["optimizer"] == "adadelta")


def test_each_architecture_has_separate_space(tmp_path):
    trials = sample_trials(ZooHyperModel(["esim", "lstm"], pretrained=False, dropout=0.25), tmp_path)
    actual = {(name, "scorer" in settings, settings["dropout"]) for name, settings in trials}
    assert actual == {("esim", True, 0.25), ("lstm", False, 0.25)}


def test_fixed_setting_applies_only_to_entries_that_have_it(tmp_path):
    trials = sample_trials(ZooHyperModel(["lstm", "esim"], pretrained=False, scorer="concat"), tmp_path)
    assert {(name, settings.get("scorer")) for name, settings in trials} == {("esim", "concat"), ("lstm", None)}


@pytest.mark.parametrize("names", [["esim"], ["esim", "lstm"]])
def test_declared_hyperparameters_override_entry_space(names, tmp_path):
    hp = keras_tuner.HyperParameters()
    hp.Fixed("optimizer", "sgd")
    hp.Choice("learning_rate", [0.5, 0.25])
    hp.Int("patience", 7, 9)
    trials = [settings for _, settings in sample_trials(ZooHyperModel(names), tmp_path, hp=hp)]
    assert {(settings["optimizer"], settings["learning_rate"]) for settings in trials} == {("sgd", 0.5), ("sgd", 0.25)}
    assert {settings["patience"] for settings in trials} == {7, 8, 9}


def test_default_trial_uses_defaults_outside_space():
    space = ZooHyperModel("esim", pretrained=False, space={"units": [8, 16], "dropout": Range(0, 0.1)}).space
    (hp,) = space.create_default_trials()
    assert space.get_trial_settings(hp)[1].items() <= zoo.entry("esim").hyperparameters.items()


@pytest.mark.parametrize(
    ("kwargs", "expected"),
    [
        ({"drop_out": 0.1}, "Did you mean 'dropout'"),
        ({"space": {"drop_out": [0.1]}}, "Did you mean 'dropout'"),
        ({"space": {"units": [100, 200]}}, "units=300"),
        ({"space": {"dropout": [0.1]}, "dropout": 0.2}, "both fixed and searched"),
        ({"space": {"dropout": Range(0.5, 1.5)}}, r"dropout.*1\.5"),
        ({"space": {"optimizer": ["adam", "adan"]}}, "Unknown optimizer 'adan'"),
        ({"space": {"optimizer": "adam"}}, "a Range or a list"),
        ({"space": {"batch_size": [16, "big"]}}, "all numbers, all strings"),
    ],
)
def test_invalid_space_is_rejected_on_construction(kwargs, expected):
    with pytest.raises(InputError, match=expected):
        ZooHyperModel("esim", **kwargs)
