from . import find_program as find_program  # SHIM
