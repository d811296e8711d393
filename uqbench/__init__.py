"""Compare uncertainty methods for classifiers.

The public API is listed in `__init__.pyi`. Its names load on first use, so that the command line
and the reports start without torch.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
