"""Kernel values for dense, sparse and user-supplied data, behind one small interface."""
