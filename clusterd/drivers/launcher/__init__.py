"""Jobs under `clusterd launch`: what should be is stored, and held against what launchers state."""
