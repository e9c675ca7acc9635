"""The machine that a command runs on, and captures of it."""
