"""The one script that PBS is given: its loader, and its builder."""
