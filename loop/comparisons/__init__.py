"""These commands ask whether one classifier is better than another, or than its own log says."""
