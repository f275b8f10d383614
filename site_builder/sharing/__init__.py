"""What stands for a page elsewhere: its card in a link preview, and its compact view."""
