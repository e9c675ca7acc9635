"""Reads what people ask qsub for, and checks how they spell it."""
