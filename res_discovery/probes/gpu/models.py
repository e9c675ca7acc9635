from .naming import PROFILE as PROFILE  # SHIM
from .naming import model_names as model_names  # SHIM
from .naming import names_in as names_in  # SHIM
from .naming import with_profile as with_profile  # SHIM
