"""Thin classes: validate once, state the problem, call a solver, store the result."""
