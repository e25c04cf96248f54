"""The entry point of a worker that `keras-nli tune` starts. It reads its JSON config from standard input."""

import json
import sys

from keras_nli.cli.process import configure_process
from keras_nli.cli.search_config import SearchConfig

if __name__ == "__main__":
    with configure_process():
        message = json.load(sys.stdin)
        SearchConfig(**message["config"]).create_search().join(message["address"], message["worker_name"])
