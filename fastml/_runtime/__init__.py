"""What the process offers and forbids: threads, time and memory."""
