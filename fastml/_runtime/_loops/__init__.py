"""Compiled loops. They allocate nothing and check no index."""
