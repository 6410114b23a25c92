import os
from pathlib import Path

import pandas as pd
import pytest

DATA = Path(os.environ.get("JIGO_DATA", Path(__file__).parents[3] / "shared" / "data"))


@pytest.fixture
def table():
    def read(name):
        if not (DATA / name).exists():
            pytest.skip(f"{name} is not in JIGO_DATA")
        return pd.read_csv(DATA / name)

    return read
