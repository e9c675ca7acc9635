"""What knows nothing of resources: text, safe files, processes, and PBS's paths."""
