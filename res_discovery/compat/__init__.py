"""Keeps programs working that were written for an earlier release. No hook loads this."""
