"""The HTTP server behind `keras-nli serve`. Every module except `config` requires the `serve` extra."""
