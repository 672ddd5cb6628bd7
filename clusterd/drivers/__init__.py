"""One folder per training-side protocol."""
