"""The versioned file format. Each type of result says what it keeps there."""

from jigo.storage.atomic import FilePath, as_path, replacing
from jigo.storage.container import VERSION, Stored, interpreting, read, write
from jigo.storage.netcdf import Group
from jigo.storage.trees import Record, Tree, Unstorable

__all__ = [
    "VERSION",
    "FilePath",
    "Group",
    "Record",
    "Stored",
    "Tree",
    "Unstorable",
    "as_path",
    "interpreting",
    "read",
    "replacing",
    "write",
]
