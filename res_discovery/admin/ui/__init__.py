"""These modules format what a command shows."""
