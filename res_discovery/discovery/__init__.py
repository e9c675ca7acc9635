"""From the probes to a report: the catalogue, the runner, and the steps that follow it."""
