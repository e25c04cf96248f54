"""JSON Lines, a JSON array of objects, or one object that contains the whole table."""

import json
import re
from collections.abc import Iterator
from typing import Any

import pandas as pd

from keras_nli.data import limits
from keras_nli.data.readers.json_objects import DECODER, DuplicateKeyObject, check_duplicate_keys, extract_records
from keras_nli.data.readers.source import Batch, NumberedRow, Source, group_rows
from keras_nli.data.records import KeyValidator, collect_keys
from keras_nli.utils.errors import DataError

JSON_PREFIX = re.compile(r"""\{\s*["'}]|\[\s*[\[{\]]""")
_SEPARATORS = re.compile(r"(?:[\s,\ufeff]|(?:#|//).*)*+")  # whitespace, commas and comments between values


def read_batches(source: Source) -> Iterator[Batch]:
    # A key may first occur in the last row, when a streaming writer can no longer add a column.
    file_keys = collect_keys(record for _, _, record in _read_records(source)) if source.all_columns else None
    validator = KeyValidator(source.columns)
    for row_numbers, records in group_rows(_read_records(source)):
        if not records:
            raise DataError(f"{source.name} is empty.")
        batch_keys = validator.validate_batch(records, source.make_row_locator(row_numbers))
        names = file_keys or batch_keys
        columns = {name: pd.Series([record.get(name) for record in records], dtype=object) for name in names}
        yield Batch(row_numbers, pd.DataFrame(columns))
    validator.warn_about_missing_labels()


def _read_records(source: Source) -> Iterator[NumberedRow[dict[str, Any]]]:
    with source.open_text() as file:
        prefix = file.read(limits.MAX_ROW_CHARACTERS + 2)
    prefix = prefix[_skip_separators(prefix, 0) :]
    if prefix.startswith("["):
        rows = _stream_values(source, in_array=True)
    elif _is_table_object(source, prefix):
        rows = _read_table_object(source)
    elif prefix.startswith("{") and not prefix.partition("\n")[0].rstrip(" ,").endswith("}"):
        rows = _stream_values(source, in_array=False)
    else:
        rows = _read_json_lines(source)
    for row in rows:
        if type(row[2]) is not dict:
            row_number, _, record = row
            if not isinstance(record, DuplicateKeyObject):
                problem = 'expected an object such as {"premise": "...", "hypothesis": "..."}.'
                raise source.make_row_error(row_number, f"{problem} Received: {repr(record)[:60]}.")
            location = source.locate_row(row_number)
            check_duplicate_keys(record, source.columns.find_names(list(record), location), location)
        yield row


def _skip_separators(text: str, offset: int) -> int:
    return match.end() if (match := _SEPARATORS.match(text, offset)) else offset


def _is_table_object(source: Source, prefix: str) -> bool:
    """Whether the text starts with an object that contains the whole table, rather than with one record."""
    container = re.search(r'"\s*:\s*[\[{]', prefix)
    if container is None or not prefix.startswith("{"):
        return False
    try:
        first_object, end = DECODER.raw_decode(prefix)
    except (ValueError, RecursionError):  # invalid, or longer than `prefix`
        return not source.columns.is_header(re.findall(r'"([^"]*)"\s*:', prefix[: container.start()]))
    keys = list(first_object)
    role_keys = source.columns.find_names(keys, source.name) if source.columns.is_header(keys) else []
    is_only_value = _skip_separators(prefix, end) == len(prefix)
    return is_only_value and all(isinstance(first_object[key], list | dict) for key in role_keys)


def _read_json_lines(source: Source) -> Iterator[NumberedRow[Any]]:
    decode_value, is_checking_keys = json.JSONDecoder(strict=False).raw_decode, False
    for line_number, line in enumerate(source.read_lines(), 1):
        if (line := line.strip().removesuffix(",")) and not line.startswith(("#", "//")):
            try:
                value, end = decode_value(line)
                # `DECODER` is slower, and is not needed while every key separator belongs to a distinct top-level key.
                if not is_checking_keys and (
                    type(value) is not dict or line.count('":') != len(value) or '" :' in line
                ):
                    decode_value, is_checking_keys = DECODER.raw_decode, True
                    value, end = decode_value(line)
            except (ValueError, RecursionError) as error:
                raise _make_syntax_error(source, line_number, line, error) from error
            if end < len(line):
                raise source.make_row_error(
                    line_number, f"expected one object per line. Received extra data: {line[end : end + 40]!r}."
                )
            yield line_number, end, value


def _stream_values(source: Source, *, in_array: bool) -> Iterator[NumberedRow[Any]]:
    """Yield consecutive values regardless of line breaks. The row number counts values."""
    with source.open_text() as file:
        buffer = file.read(2 * limits.MAX_ROW_CHARACTERS)
        offset = _skip_separators(buffer, 0) + 1 if in_array else 0
        row_number = 0
        while True:
            offset = _skip_separators(buffer, offset)
            if len(buffer) - offset <= limits.MAX_ROW_CHARACTERS and (
                block := file.read(2 * limits.MAX_ROW_CHARACTERS)
            ):
                buffer, offset = buffer[offset:] + block, 0
            elif in_array and buffer.startswith("]", offset):
                in_array, offset = False, offset + 1
            elif offset < len(buffer):
                row_number += 1
                try:
                    value, end = DECODER.raw_decode(buffer, offset)
                except (ValueError, RecursionError) as error:
                    if getattr(error, "msg", "").startswith("Unterminated") and file.read(1):
                        raise source.make_row_limit_error(row_number) from error
                    raise _make_syntax_error(source, row_number, buffer[offset:], error) from error
                if end - offset > limits.MAX_ROW_CHARACTERS:
                    raise source.make_row_limit_error(row_number)
                yield row_number, end - offset, value
                offset = end
            elif in_array:
                raise source.make_row_error(row_number, "the file is truncated: its array has no closing bracket.")
            else:
                return


def _read_table_object(source: Source) -> Iterator[NumberedRow[Any]]:
    with source.open_text() as file:
        text = file.read()
    try:
        document, end = DECODER.raw_decode(text, _skip_separators(text, 0))
        if _skip_separators(text, end) < len(text):
            raise json.JSONDecodeError("Extra data", text, end)
    except (json.JSONDecodeError, RecursionError) as error:
        message = f"{source.name} is not valid JSON, or its rows have no premise and hypothesis: {error}"
        raise DataError(message) from error
    return ((row_number, 0, record) for row_number, record in enumerate(extract_records(source, document), 1))


def _make_syntax_error(source: Source, row_number: int, text: str, error: Exception) -> DataError:
    cause = getattr(error, "msg", error)
    return source.make_row_error(row_number, f"not valid JSON ({cause}). The row starts with {text[:40]!r}.")
