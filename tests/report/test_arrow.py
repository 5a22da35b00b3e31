"""Arrays that are built from buffers, against those that PyArrow builds itself."""

import numpy as np
import pyarrow as pa
import pytest

from wfo_dist.arrow import bytes_of, taken


@pytest.mark.parametrize("names", [["AAA", "BBB", "CCC"], ["F", "BRK.B", "", "日経"], ["é", "ab"], [""]])
@pytest.mark.parametrize("rows", [0, 1, 50])
def test_texts_are_taken_and_read_back(names, rows):
    codes = np.random.default_rng(rows).integers(len(names), size=rows)
    expected, found = [names[code] for code in codes], taken(names, codes)
    found.validate(full=True)
    assert found.equals(pa.array(expected, pa.string()))
    assert [text.decode() for text in bytes_of(found[rows // 2 :])] == expected[rows // 2 :]
