from .microarchitecture import ancestors as ancestors  # SHIM
from .microarchitecture import targets as targets  # SHIM
