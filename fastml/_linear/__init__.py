"""Solvers for the linear models. They read X where it lies and return plain records."""
