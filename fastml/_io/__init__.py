"""Opening files, and LIBSVM data files."""
