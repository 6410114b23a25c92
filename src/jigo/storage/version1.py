"""Format version 1, whose index gives offsets in the file, and which ends in a seal."""

from __future__ import annotations

import math
import os
import zlib
from typing import Any, BinaryIO

_MARK, _CRC_BYTES, _CHUNK = b"jigoseal", 4, 2**24


def check_seal(file: BinaryIO) -> None:
    """Check the CRC-32 of the whole file. HDF5 drops the seal when it opens a file for writing."""
    end = file.seek(max(0, file.seek(0, os.SEEK_END) - _CRC_BYTES - len(_MARK)))
    if (seal := file.read()).endswith(_MARK):
        checksum = file.seek(0)
        for start in range(0, end, _CHUNK):
            checksum = zlib.crc32(file.read(min(_CHUNK, end - start)), checksum)
        if checksum != int.from_bytes(seal[:_CRC_BYTES], "little"):
            raise ValueError("the checksum is not the one that it was saved with")


def locate(root: Any, entries: list[dict[str, Any]]) -> None:
    """Give each entry of the index the variable that lies at its offset, as version 2 does."""
    names = ("posterior", "sample_stats", "observed_data", "jigo")
    variables = (x for name in names for x in root.get(name, {}).values())
    starts = {(x.id.get_offset(), x.shape): x.name for x in variables}
    block = root.get("jigo/arrays")
    for entry in entries:
        if name := starts.get((entry["at"], tuple(entry["shape"]))):
            entry["variable"] = name
        elif math.prod(entry["shape"]):
            entry["at"] -= block.id.get_offset()
    # In a file that was written anew, the offsets point to other bytes.
    own = [x["at"] for x in entries if "variable" not in x and math.prod(x["shape"])]
    if min(own, default=0) != 0:
        raise ValueError("another program has moved the arrays")
