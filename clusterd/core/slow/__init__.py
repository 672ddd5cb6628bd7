"""Finds slow ranks and slow communication in the times of steps, and decides who is to blame."""
