"""Runs at full size, too long for CI. Each prints its figures, and fails if it misses a bound."""
