from .nvidia import Unavailable as Unavailable  # SHIM
from .nvidia import explain as explain  # SHIM
from .nvidia import is_in_mig_mode as is_in_mig_mode  # SHIM
from .nvidia import start as start  # SHIM
from .nvidia_jobs import handles_by_uuid as handles_by_uuid  # SHIM
