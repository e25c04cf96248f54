"""One module per subcommand. `keras_nli.cli` registers their functions."""
