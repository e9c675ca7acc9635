"""The hosts side by side: their kinds, and the odd ones."""
