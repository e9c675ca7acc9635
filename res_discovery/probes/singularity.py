from .containers import PROGRAMS as PROGRAMS  # SHIM
