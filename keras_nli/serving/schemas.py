"""The JSON bodies of requests and responses. The class docstrings appear in the OpenAPI document."""

from typing import Annotated, Literal, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from keras_nli.utils.errors import DataError

Item = TypeVar("Item")
NonEmptyList = Annotated[list[Item], Field(min_length=1, fail_fast=True)]


class RequestBody(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid")

    @classmethod
    def parse_json(cls, body: bytes) -> Self:
        """Validate `body`. The parser also rejects invalid UTF-8 and unpaired surrogates."""
        try:
            return cls.model_validate_json(body)
        except ValidationError as error:
            details = error.errors(include_url=False, include_input=False)[0]
            # The location in a union includes the member's type name, such as "list[str]".
            location = ".".join(str(part) for part in details["loc"] if "[" not in str(part))[:200]
            subject = f"The field `{location}`" if location else "The request body"
            raise DataError(f"{subject} is invalid: {details['msg'].removeprefix('Value error, ')}.") from None


class InputRow(RequestBody):
    premise: str
    hypothesis: str


class InputColumns(RequestBody):
    premise: NonEmptyList[str]
    hypothesis: NonEmptyList[str]

    @model_validator(mode="after")
    def check_lengths(self) -> Self:
        if len(self.premise) != len(self.hypothesis):
            raise ValueError(
                "`premise` and `hypothesis` must have the same length. "
                f"Received: {len(self.premise)} and {len(self.hypothesis)}"
            )
        return self


class PredictRequest(RequestBody):
    """Pairs in either the row format (`instances`) or the columnar format (`inputs`)."""

    signature_name: Literal["serving_default", ""] = "serving_default"
    instances: NonEmptyList[InputRow] | None = None
    inputs: InputColumns | None = None

    @model_validator(mode="after")
    def check_format(self) -> Self:
        if (self.instances is None) == (self.inputs is None):
            raise ValueError("Exactly one of `instances` and `inputs` is required")
        return self

    def get_columns(self) -> tuple[list[str], list[str]]:
        """Return the premises and the hypotheses."""
        if self.inputs:
            return self.inputs.premise, self.inputs.hypothesis
        rows = self.instances or []
        return [row.premise for row in rows], [row.hypothesis for row in rows]


class OutputRow(BaseModel):
    probabilities: list[float]
    label: str
    labels: list[str]


class OutputColumns(BaseModel):
    probabilities: list[list[float]]
    label: list[str]
    labels: list[list[str]]


class PredictResponse(BaseModel):
    """`predictions` for a request with `instances`, or `outputs` for a request with `inputs`."""

    predictions: list[OutputRow] = []
    outputs: OutputColumns | None = None
    warnings: list[str] = []


class TaskResponse(BaseModel):
    """An object for each row of the DataFrame that the function in `keras_nli.tasks` returns."""

    results: list[dict[str, str | int | float | None]]
    warnings: list[str] = []


class ErrorResponse(BaseModel):
    error: str
