"""Plain HTTP to a test's own servers."""

import httpx


def get(url, **options):
    # To be ready to verify, each call would spend 50 ms on reading the world's authorities.
    return httpx.get(url, trust_env=False, verify=False, timeout=30, **options)
