"""The oldest releases of the optional frameworks that work. `tools/dev oldest` tests these very ones."""

import re
from types import ModuleType

OLDEST = {
    "torch": (2, 6),
    "transformers": (4, 56),  # Before it, from_pretrained() takes no `dtype`.
}


def require(module: ModuleType) -> None:
    """Raises ImportError if the framework is too old."""
    oldest = OLDEST[module.__name__]
    if tuple(map(int, re.findall(r"\d+", module.__version__)[:2])) < oldest:
        raise ImportError(
            f"tsrdb needs {module.__name__} {oldest[0]}.{oldest[1]} or later, found {module.__version__}",
            name=module.__name__,
        )
