"""Importing one module of a package without the hundreds that its `__init__` imports."""

import sys
from importlib.util import find_spec, module_from_spec


def defer(name: str) -> None:
    """The package's `__init__` runs only when a name is asked for that is not an imported submodule.

    importlib's LazyLoader does not do: importing a submodule already sets it off.
    """
    if name in sys.modules or not (spec := find_spec(name)) or not (loader := spec.loader):
        return
    package = sys.modules[name] = module_from_spec(spec)

    def load(attribute: str) -> object:
        del vars(package)["__getattr__"]
        loader.exec_module(package)
        return getattr(package, attribute)

    vars(package)["__getattr__"] = load
