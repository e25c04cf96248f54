import io
import json
import zipfile
from types import SimpleNamespace

import h5py
import keras
import numpy as np
import pytest

import keras_nli
from keras_nli import InputError, StorageError
from keras_nli.utils import format_versions


@pytest.fixture(scope="module")
def model(create_tiny_model):
    return create_tiny_model("sum_of_words")


@pytest.fixture(scope="module")
def model_path(model, tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "model.keras"
    model.save(path)
    return path


@pytest.fixture(scope="module")
def round_trip(create_tiny_model, sample, tmp_path_factory):
    """A trained model with non-default settings, its reloaded copy, and its training pairs."""
    settings = {"labels": ("Ja", "Nein"), "max_tokens": 3, "truncate": True, "keep_case": True, "l2": 0.01}
    model = create_tiny_model("sum_of_words", dropout=0.0, **settings).adapt(sample.test)
    model.compile(keras.optimizers.RMSprop(0.01))
    model.get_layer("hidden").trainable = False
    pairs, path = sample.test.assign(label=["ja", "nein"] * 45), tmp_path_factory.mktemp("trained") / "model.keras"
    model.fit(pairs, verbose=0)
    model.save(path)
    return SimpleNamespace(original=model, reloaded=keras_nli.load(path.parent), pairs=pairs)


def rewrite_archive(source, target, edit_config=lambda config: None, members=None):
    """Copy a model file, with `edit_config` applied to its config and with `members` added or replaced."""
    with zipfile.ZipFile(source) as source_archive, zipfile.ZipFile(target, "w") as target_archive:
        contents = {name: source_archive.read(name) for name in source_archive.namelist()}
        config = json.loads(contents["config.json"])
        edit_config(config)
        for name, content in (contents | {"config.json": json.dumps(config)} | (members or {})).items():
            target_archive.writestr(name, content)
    return target


def test_load_restores_settings(round_trip):
    original, reloaded = round_trip.original, round_trip.reloaded
    assert (reloaded.labels, reloaded.recipe) == (("Ja", "Nein"), original.recipe)
    assert reloaded.vocabulary == original.vocabulary


def test_reloaded_model_continues_training_identically(round_trip):
    for model in (round_trip.original, round_trip.reloaded):
        model.fit(round_trip.pairs, verbose=0, seed=0)
    assert round_trip.reloaded.optimizer.iterations == round_trip.original.optimizer.iterations
    assert all(map(np.array_equal, round_trip.reloaded.get_weights(), round_trip.original.get_weights()))


def test_reloaded_model_truncates(round_trip):
    np.testing.assert_array_equal(*round_trip.reloaded.predict([("a b c d e", "f"), ("a b c", "f")]))


@pytest.fixture
def compiled_models(monkeypatch):
    models, compile_model = [], keras.Model.compile

    def record_compile(self, **kwargs):
        models.append(self)
        compile_model(self, **kwargs)

    monkeypatch.setattr(keras.Model, "compile", record_compile)
    return models


def test_load_compiles_once(model_path, compiled_models):
    assert compiled_models == [keras_nli.load(model_path)]


def test_get_with_other_labels_compiles_once(compiled_models):
    assert compiled_models == [keras_nli.zoo.get("sum_of_words", labels=["entailment", "not_entailment"])]


def test_uncompiled_model_compiles_in_evaluate(model_path, sample):
    model = keras.saving.load_model(model_path, compile=False)
    assert set(model.evaluate(sample.test, verbose=0, return_dict=True)) == {"loss", "accuracy"}


def test_uncompiled_model_is_compiled_after_reload(model_path, tmp_path):
    keras.saving.load_model(model_path, compile=False).save(tmp_path / "model.keras")
    assert keras_nli.load(tmp_path).compiled


def test_save_after_graph_edits_stores_each_weight_once(create_tiny_model, tmp_path):
    model = create_tiny_model("sum_of_words").add_words(["xx"]).relabel(["neutral", "entailment", "contradiction"])
    model.save(tmp_path / "model.keras")
    sizes = []
    with zipfile.ZipFile(tmp_path / "model.keras") as archive, h5py.File(archive.open("model.weights.h5")) as file:
        file.visititems(lambda _, node: sizes.append(getattr(node, "size", 0)))
    assert 0 <= sum(sizes) - model.count_params() < 200  # the optimizer's step and rate, and the fingerprint


def test_save_rejects_other_suffix(model, tmp_path):
    with pytest.raises(StorageError, match=r"must end in \.keras"):
        model.save(tmp_path / "model.h5")


def test_save_rejects_existing_file_without_overwrite(model, model_path):
    with pytest.raises(StorageError, match="already exists"):
        model.save(model_path, overwrite=False)


INVALID_FILE_WRITERS = {
    "sequential.keras": lambda _, path: keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)]).save(path),
    "arrays.npz": lambda _, path: np.savez(path, values=[1]),
    "empty.keras": lambda _, path: path.touch(),
    "pairs.csv": lambda _, path: path.write_text("premise,hypothesis\n"),
    "truncated.keras": lambda source, path: path.write_bytes(source.read_bytes()[:-1000]),
    "renamed.zip": lambda source, path: path.write_bytes(source.read_bytes()),
    "saved_model": lambda _, path: (path.mkdir(), (path / "saved_model.pb").touch()),
    "weights.keras": lambda source, path: rewrite_archive(source, path, members={"model.weights.h5": b"not HDF5"}),
    "config.keras": lambda source, path: rewrite_archive(source, path, lambda root: root["config"].update(network=[])),
}


@pytest.mark.parametrize("file_name", INVALID_FILE_WRITERS)
def test_load_reports_invalid_file_and_expected_format(model_path, tmp_path, file_name):
    INVALID_FILE_WRITERS[file_name](model_path, tmp_path / file_name)
    with pytest.raises(StorageError, match=rf"{file_name} .*\.keras"):
        keras_nli.load(tmp_path / file_name)


def test_load_rejects_missing_file(tmp_path):
    with pytest.raises(StorageError, match="no model file"):
        keras_nli.load(tmp_path / "missing.keras")


def test_bit_flip_raises_or_leaves_weights_intact(model, model_path, tmp_path):
    content, generator, error_count = model_path.read_bytes(), np.random.default_rng(0), 0
    # Most of the file is weights, so the central directory at its end is sampled separately.
    for index in [*generator.integers(len(content), size=20), *generator.integers(-200, 0, size=8)]:
        corrupted_content = bytearray(content)
        corrupted_content[index] ^= 1 << generator.integers(8)
        (tmp_path / "model.keras").write_bytes(corrupted_content)
        try:
            weights = keras_nli.load(tmp_path).get_weights()
        except InputError:
            error_count += 1
        else:
            assert all(map(np.array_equal, weights, model.get_weights()))
    assert error_count >= 20


def test_load_rejects_newer_format_version(model_path, tmp_path):
    version = format_versions.MODEL + 1
    rewrite_archive(model_path, tmp_path / "model.keras", lambda root: root["config"].update(format_version=version))
    with pytest.raises(StorageError, match=rf"model\.keras is in format version {version}.*Upgrade"):
        keras_nli.load(tmp_path)


@pytest.mark.parametrize(
    ("layer_type", "message"), [("lambda", "Lambda"), ("import", "uses CustomLayer, which is not registered.*--import")]
)
def test_load_executes_no_code_from_file(model_path, tmp_path, monkeypatch, layer_type, message):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "custom_module.py").write_text("open('executed', 'w')\nclass CustomLayer: ...")
    lambda_layer = keras.layers.Lambda(lambda x: __import__("custom_module") and x, name="projection")
    layer_configs = {
        "lambda": keras.saving.serialize_keras_object(lambda_layer),
        "import": {"module": "custom_module", "class_name": "CustomLayer", "registered_name": "CustomLayer"},
    }

    def replace_layer(config):
        layers = config["config"]["network"]["layers"]
        next(layer for layer in layers if layer["name"] == "projection").update(layer_configs[layer_type])

    with pytest.raises(StorageError, match=message):
        keras_nli.load(rewrite_archive(model_path, tmp_path / "model.keras", replace_layer))
    assert not (tmp_path / "executed").exists()


@pytest.mark.filterwarnings("ignore:Skipping invalid path")  # Keras warns of each member that it does not extract
def test_load_extracts_no_member_outside_temporary_directory(model_path, tmp_path, monkeypatch):
    (tmp_path / "temporary").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "temporary"))
    members = dict.fromkeys(["../outside", "assets/../../../outside", str(tmp_path / "absolute")], "x")
    keras_nli.load(rewrite_archive(model_path, tmp_path / "model.keras", members=members))
    assert {path.name for path in tmp_path.rglob("*")} == {"model.keras", "temporary"}


def test_load_rejects_oversized_archive_before_reading(model_path, monkeypatch):
    monkeypatch.setattr("keras_nli.data.limits.MAX_UNCOMPRESSED_BYTES", 1000)
    monkeypatch.setattr(zipfile.ZipFile, "open", lambda *_: io.BytesIO())
    with pytest.raises(InputError, match="1,000"):
        keras_nli.load(model_path)


def test_save_load_and_export_expand_home_directory(model, tmp_path, monkeypatch):
    (tmp_path / "home/notes").mkdir(parents=True)
    (tmp_path / "home/notes/note.txt").touch()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    model.save("~/model.keras")
    assert keras_nli.load("~/model.keras").labels == model.labels
    with pytest.raises(StorageError, match="already exists"):
        model.save("~/model.keras", overwrite=False)
    with pytest.raises(InputError, match="SavedModel"):
        model.export("~/notes")
    assert [path.name for path in tmp_path.iterdir()] == ["home"]
