"""Turns pydantic's errors into one sentence."""

from pydantic import ValidationError


def describe_validation_error(error: ValidationError) -> str:
    details = error.errors()[0]
    location = ".".join(map(str, details["loc"]))
    message = details["msg"].removeprefix("Value error, ").rstrip(".")
    return f"{location}: {message[0].lower()}{message[1:]}." if location else f"{message}."
