from .naming import FIRST_WITH_SUFFIX as FIRST_WITH_SUFFIX  # SHIM
from .naming import KNOWN_TARGETS as KNOWN_TARGETS  # SHIM
from .naming import answers as answers  # SHIM
