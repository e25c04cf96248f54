from hypothesis import given, strategies

from keras_nli.cli import options
from keras_nli.zoo import Range


def test_search_option_parses_lists_and_ranges():
    assignments = ["l2=1e-6..1e-3", "dropout=0..0.5", "optimizer=adam, sgd", "truncate=true,false"]
    assert options.parse_search_space(assignments) == {
        "l2": Range(1e-6, 1e-3, log=True),
        "dropout": Range(0, 0.5),
        "optimizer": ["adam", "sgd"],
        "truncate": [True, False],
    }


@given(strategies.floats(1e-9, 1e3))
def test_set_option_round_trips_floats_exactly(learning_rate):
    assert options.parse_settings([f"learning_rate={learning_rate}"]) == {"learning_rate": learning_rate}


def test_read_options_are_formatted_as_arguments():
    arguments = options.format_read_options({"premise": "text", "label_names": {"0": "no", "1": "yes"}})
    assert arguments == ["--premise-column", "text", "--label-names", "0=no,1=yes"]
