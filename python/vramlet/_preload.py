"""Where the preload library is."""

import importlib.metadata
from collections.abc import Iterator
from pathlib import Path

from ._errors import NotFoundError

_NAME = "libvramlet-preload.so"


def _places() -> Iterator[Path]:
    above = Path(__file__).absolute().parents[1]
    if above.name == "python":  # a build folder
        yield above.parent / _NAME
    for folder in "lib", "libexec":  # --target; pip keeps only the second
        yield above / folder / _NAME
    for distribution in importlib.metadata.distributions(name="vramlet", path=[str(above)]):
        copies = (Path(file.locate()) for file in distribution.files or () if file.name == _NAME)
        yield from (path for path in copies if path.parent.name != "libexec")


def with_gate(preload: str) -> str:
    """The one for jobs that can be swapped, which lies beside it."""
    return str(Path(preload).with_name("libvramlet-park.so"))


def find_preload() -> str:
    """The one that came with this package, never that of another installation."""
    found = next((path.resolve() for path in _places() if path.is_file()), None)
    if found is None:
        raise NotFoundError(f"{_NAME} is missing from this installation of vramlet")
    if set(" :$") & set(str(found)):
        raise NotFoundError(f"{found} cannot be preloaded: its path has a space, a colon or a $")
    return str(found)
