"""Large and hostile files are read, or refused by name, within the memory that there is."""

import gzip
import json
import subprocess
import sys

import pytest

from positions_pipeline.errors import DeliveryError
from positions_pipeline.sources.formats import delimited
from positions_pipeline_tests.sources.reader import read, reading

HEADER = b"ticker,name,market_value\n"
UNDER_A_CAP = """
import resource, sys
resource.setrlimit(resource.RLIMIT_AS, (4_000_000_000, 4_000_000_000))
from positions_pipeline_tests.sources.reader import DeliveryError, read
try:
    print(len(read(sys.stdin.buffer.read())), "rows")
except DeliveryError as error:
    print(error)
"""


@pytest.mark.parametrize(
    "line",
    [
        b'X,"two\nlines, one cell",1.5\n',
        b'X,5" pipe,1.5\n',
        b'X, "Spaced, Inc",1.5\n',
        b'X,Name,"1,234.50"\n',
        b"X,Name,\n",
        b'X,"Name, Inc",\n',
        b"X,Name,1.5,\n",
        b"\n,,\nA remark.\n",
        b"X,Name,10l1\n",
        b"x^2,Name,1.5\n" * 20,
    ],
)
def test_a_large_file_gives_what_a_small_one_does(line, monkeypatch):
    content = HEADER + b"".join(b"S%d,Name,%d.25\n" % (n, n) + line * (n > 250) for n in range(300))
    small = reading(content).rows
    monkeypatch.setattr(delimited, "_LARGE_BYTES", 100)
    monkeypatch.setattr(delimited, "_BLOCK_BYTES", 200)
    assert reading(content).rows.equals(small)


@pytest.mark.parametrize(
    ("content", "said"),
    [
        pytest.param(HEADER + b"a\n" * 100_001, "more than 100,000 lines", id="notes"),
        pytest.param(b"ticker,weight" + b"," * 2_000, "2,002 columns", id="columns"),
        pytest.param(HEADER + b"A," + b"x" * (17 << 20), "longer than 8 MiB", id="line"),
        pytest.param(json.dumps([{n: 1} for n in range(2_001)]), "2,001 columns", id="keys"),
        pytest.param(b'{"a":' * 5_000, "not whole JSON", id="depth"),
    ],
)
def test_what_is_past_a_limit_is_refused_by_name(content, said):
    with pytest.raises(DeliveryError, match=f"^positions: file.csv: .*{said}"):
        read(content)


@pytest.mark.slow
@pytest.mark.parametrize("filling", [b"0", b"A,Alpha,1\n"])
def test_a_small_gzip_of_5_gib_is_refused_under_a_4_gb_cap(filling):
    member = gzip.compress(filling * ((16 << 20) // len(filling)))
    content = gzip.compress(HEADER) + member * 320
    done = subprocess.run([sys.executable, "-c", UNDER_A_CAP], input=content, capture_output=True)
    assert done.stdout.startswith(b"positions: file.csv: it is too large for the memory")
