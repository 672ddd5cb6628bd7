"""One format for every error."""

from enum import StrEnum
from typing import Any

from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException


class Code(StrEnum):
    MALFORMED = "malformed"
    UNAUTHORIZED = "unauthorized"
    FORBIDDEN = "forbidden"
    NOT_FOUND = "not-found"
    WRONG_METHOD = "wrong-method"
    REFUSED = "refused"
    TOO_LARGE = "too-large"
    INVALID = "invalid"
    UNAVAILABLE = "unavailable"


STATUS = dict(zip(Code, (400, 401, 403, 404, 405, 409, 413, 422, 503), strict=True))


class Error(BaseModel):
    code: Code
    message: str
    parameter: str | None = Field(description="The parameter or field that is at fault, if one is.")


class Failure(BaseModel):
    error: Error


class ApiError(Exception):
    def __init__(self, code: Code, message: str, parameter: str | None = None) -> None:
        super().__init__(message)
        self.error = Error(code=code, message=message, parameter=parameter)

    def __reduce__(self) -> tuple[Any, ...]:
        return ApiError, (self.error.code, self.error.message, self.error.parameter)


def documented(*codes: Code) -> dict[int | str, dict[str, Any]]:
    return {STATUS[code]: {"model": Failure, "description": code} for code in codes}


def _printable(text: object) -> str:
    return str(text)[:200].encode(errors="replace").decode()


def _invalid(problem: Any) -> Error:
    if problem["type"] == "json_invalid":
        return Error(code=Code.MALFORMED, message="the body is not valid JSON", parameter=None)
    names = [part for part in problem["loc"][1:] if isinstance(part, str)]
    if not names:
        message = "the body must be a JSON object, sent as application/json"
        return Error(code=Code.INVALID, message=message, parameter=None)
    name, cause = _printable(names[0]), problem["msg"].removeprefix("Value error, ")
    if problem["type"] == "extra_forbidden":
        cause = "there is no such parameter"
    elif name == "cursor":
        cause = "it must be the `next` of an earlier page"
    return Error(code=Code.INVALID, message=f"{name}: {cause}", parameter=name)


def error_of(raised: Exception) -> Error:
    if isinstance(raised, ApiError):
        return raised.error
    if isinstance(raised, RequestValidationError):
        return _invalid(raised.errors()[0])
    if isinstance(raised, HTTPException):
        code = next((c for c in Code if STATUS[c] == raised.status_code), Code.MALFORMED)
        message = "there is nothing at this address" if code is Code.NOT_FOUND else raised.detail
        return Error(code=code, message=message, parameter=None)
    return Error(code=Code.UNAVAILABLE, message=str(raised), parameter=None)
