"""fewlabel: the best model that a few labels allow, and a true report on it."""

import lazy_loader

from fewlabel.core.garbage import accumulating

__version__ = "0.1.0"

# The public names are listed in __init__.pyi.
_imported, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__getattr__ = accumulating()(_imported)
