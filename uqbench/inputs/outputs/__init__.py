"""A classifier's features and logits, from any framework."""
