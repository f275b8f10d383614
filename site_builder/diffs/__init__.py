"""How one prompt differs from another, and which edit wrote what."""
