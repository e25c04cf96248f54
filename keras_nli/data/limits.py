"""The maximum input sizes, as documented in docs/limits.md."""

MAX_ROW_CHARACTERS = 1_000_000
MAX_UNCOMPRESSED_BYTES = 4_000_000_000
MAX_ROWS_ABOVE_HEADER = 100
