"""Networks by name, and the checkpoints that users bring for them."""
