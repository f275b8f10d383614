"""`hf:`, a chat model on transformers. It scores the labels, and generates only free text."""
