"""Whether a request fits the hosts, and what would."""
