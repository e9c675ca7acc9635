"""The rules that both a host and the server apply, one copy of each."""
