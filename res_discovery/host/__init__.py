"""A machine as the probes see it, live or captured."""
