"""The probes together: their catalogue, their settings and their runner."""
