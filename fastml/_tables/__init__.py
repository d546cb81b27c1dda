"""From tables as people keep them to models, reports and predictions."""
