from .steps.mps import LINKS as LINKS  # SHIM
