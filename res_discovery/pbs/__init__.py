"""All that talks to the PBS server, or reads what it prints."""
