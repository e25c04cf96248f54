"""Helpers that are not specific to NLI. They import nothing else from the package."""
