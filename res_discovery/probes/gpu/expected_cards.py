from .pci import SEEN as SEEN  # SHIM
from .pci import WIDEST as WIDEST  # SHIM
from .pci import has_cards as has_cards  # SHIM
from .pci import seen_earlier as seen_earlier  # SHIM
