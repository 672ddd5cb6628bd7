"""Limits on what comes from outside, so that it is safe to store, count with and show."""

from hashlib import blake2b

MAX_NAME = 253
MAX_TEXT = 1024
MAX_COUNT = 2**31 - 1
_LAST_SECOND = 2**33


def clean_text(text: str, most: int = MAX_TEXT) -> str:
    """One line, without NUL, a lone surrogate or anything that a terminal obeys."""
    if len(text) > most:
        text = f"{text[: most - 1]}…"
    return text if text.isprintable() else "".join(c if c.isprintable() else " " for c in text)


def clean_name(name: str) -> str:
    """Names that differ still do."""
    if len(name) <= MAX_NAME and name.isprintable():
        return name
    digest = blake2b(name.encode(errors="surrogatepass"), digest_size=8).hexdigest()
    return f"{clean_text(name, 80)}~{digest}"


def clamp_count(number: int) -> int:
    return max(0, min(number, MAX_COUNT))


def time_or_zero(seconds: float) -> float:
    """Unix seconds, or 0 for unknown."""
    return seconds if 0 <= seconds < _LAST_SECOND else 0
