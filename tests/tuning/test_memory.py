"""Thirty trials of a recurrent model with the packaged embedding table, in a subprocess."""

import json
import sys

import numpy as np
import pytest

SEARCH_SCRIPT = """
import json, re, sys
import keras_tuner
from keras_nli import data
from keras_nli.tuning import Search

def on_trial_end(tuner, trial, original_method=keras_tuner.Tuner.on_trial_end):
    original_method(tuner, trial)
    assert trial.status == "COMPLETED", trial.message
    with open("/proc/self/status") as file:  # excludes file-backed pages, which the kernel can evict
        megabytes.append(sum(map(int, re.findall("(?:RssAnon|VmSwap):[^0-9]+([0-9]+)", file.read()))) * 1024 / 1e6)

megabytes, keras_tuner.Tuner.on_trial_end = [], on_trial_end
sample, settings = data.load("sample"), dict(pretrained=False, units=32, epochs=1, train_vectors=False)
pairs, validation = sample.train[:64], sample.validation
Search("lstm", pairs, sys.argv[1], validation=validation, algorithm="random", **settings).run(trials=30)
print(json.dumps(megabytes))
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_trials_do_not_leak_memory(run_python, tmp_path):
    megabytes = json.loads(run_python("-c", SEARCH_SCRIPT, tmp_path).stdout)
    print(np.round(megabytes))
    assert len(megabytes) == 30
    # The embedding table is 60 MB, so retaining 10% of a model per trial would exceed this bound.
    assert np.median(megabytes[-5:]) - np.median(megabytes[5:10]) < 100
