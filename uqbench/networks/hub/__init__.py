"""Hugging Face models, through transformers. No code of theirs runs but what transformers has."""
