"""The operating system: text, files, locks and processes. It knows nothing of PBS."""
