"""The scripts that PBS is given: what each holds, its loader, and its builder."""
