"""What the charts show, and the two ways that they are drawn."""
