"""Hugging Face checkpoints as a tokenizer and a network. Importing these modules requires no optional dependency."""
