"""Bounds values from outside, so that they are safe to store, compute with and show."""

from hashlib import blake2b

MAX_NAME = 253
MAX_TEXT = 1024
MAX_COUNT = 2**31 - 1
_LAST_SECOND = 2**33


def clean_text(text: str, most: int = MAX_TEXT) -> str:
    """Returns one line of at most `most` printable characters."""
    if len(text) > most:
        text = f"{text[: most - 1]}…"
    return text if text.isprintable() else "".join(c if c.isprintable() else " " for c in text)


def clean_name(name: str) -> str:
    """Shortens a long or unprintable name. A digest keeps different names different."""
    if len(name) <= MAX_NAME and name.isprintable():
        return name
    digest = blake2b(name.encode(errors="surrogatepass"), digest_size=8).hexdigest()
    return f"{clean_text(name, 80)}~{digest}"


def clamp_count(number: int) -> int:
    return max(0, min(number, MAX_COUNT))


def time_or_zero(seconds: float) -> float:
    """Returns 0, which means unknown, for a value that is not a time in Unix seconds."""
    return seconds if 0 <= seconds < _LAST_SECOND else 0
