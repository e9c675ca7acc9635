"""PBS's own files, texts and commands."""
