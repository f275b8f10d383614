"""Settles an open comparison with a stratified sample of new labels."""
