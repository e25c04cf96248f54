"""One module per results table, each with two functions.

`load_corpora(sources)` returns the corpora that `--data` names, or the default ones if `sources` is empty.
`build_table(study, **settings)` trains the models and returns Markdown. `--set` overrides its keyword arguments.
"""
