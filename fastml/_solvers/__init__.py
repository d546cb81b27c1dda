"""Python drivers that run the compiled loops in short steps and return plain records."""
