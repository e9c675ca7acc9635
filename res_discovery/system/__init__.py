"""This folder knows nothing of resources. It handles text, files, processes and PBS's paths."""
