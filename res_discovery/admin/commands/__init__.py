"""One module a command: its options, and its way through the folders below."""
