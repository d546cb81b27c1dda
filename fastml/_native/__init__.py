"""Compiled loops. They trust their arguments: callers validate every index first."""
