"""A host's health is its faults. This folder finds them, clears them, and explains them."""
