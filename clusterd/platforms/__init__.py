"""One folder per scheduler."""
