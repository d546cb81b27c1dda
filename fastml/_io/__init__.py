"""Files: LIBSVM text, and saved models."""
