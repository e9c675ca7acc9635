"""Keeps programs working that were written for an earlier release. No bundle loads this."""
