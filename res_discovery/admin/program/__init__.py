"""Reads what a program needs of a host. Nothing here runs or imports the program."""

from .needs import Needs

__all__ = ["Needs", "is_a_program", "needs_of"]


def is_a_program(path: str) -> bool:
    return False


def needs_of(path: str) -> Needs:
    return Needs([], [], [])
