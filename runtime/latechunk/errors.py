"""The package's exceptions, and the checks that many modules raise them from."""

from collections.abc import Collection
from importlib.util import find_spec
from numbers import Integral


class LatechunkError(Exception):
    """Bad input or an unusable set-up. The message names the item and the cause."""


class DocumentError(LatechunkError):
    """One document or query cannot be embedded; the others can."""


def require(extra: str, purpose: str, *modules: str) -> None:
    """Fail with the install command unless every module can be imported."""
    for module in modules:
        if find_spec(module) is None:
            raise LatechunkError(f"{purpose} needs {module}, which is not installed: pip install 'latechunk[{extra}]'")


def first_line(error: BaseException) -> str:
    """A library's message, cut to fit a one-line error."""
    return next(iter(str(error).strip().splitlines()), type(error).__name__)


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise LatechunkError(f"{name} must be one of {', '.join(choices)}, not {value!r}")


def check_integer(name: str, value: object, lowest: int, highest: int | None = None) -> int:
    number = int(value) if isinstance(value, Integral) and not isinstance(value, bool) else None
    if number is None or number < lowest or (highest is not None and number > highest):
        bounds = f"of at least {lowest}" if highest is None else f"from {lowest} to {highest}"
        raise LatechunkError(f"{name} must be a whole number {bounds}, not {value!r}")
    return number
