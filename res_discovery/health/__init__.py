"""A host's health: from what the probes found to faults, when those clear, and their words."""
