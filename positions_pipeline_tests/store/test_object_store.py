"""An object may be replaced between any two requests for it."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from positions_pipeline.store.folder import Folder
from positions_pipeline_tests.support import servers

pytestmark = pytest.mark.slow


@pytest.fixture
def folder(s3_server, monkeypatch):
    return Folder(servers.new_bucket(s3_server, s3_server, monkeypatch))


def parquet(rows):
    sink = pa.BufferOutputStream()
    pq.write_table(pa.table({"n": range(rows)}), sink)
    return sink.getvalue().to_pybytes()


@pytest.mark.parametrize(("old", "new"), [(10, 50_000), (50_000, 10)])
def test_a_footer_replaced_while_it_is_read_is_the_new_files(folder, old, new):
    folder.write("data.parquet", parquet(old))

    def look(file):
        folder.write("data.parquet", parquet(new))
        return pq.read_metadata(file).num_rows

    assert folder.peek("data.parquet", look) == new


def test_a_file_of_many_blocks_is_read_in_one_request(folder):
    content = parquet(1_000)
    folder.write("data.parquet", content)
    files = folder.files
    files.default_block_size = len(content) // 4
    requests = []
    files.s3.meta.events.register("before-call.s3.GetObject", lambda **_: requests.append(1))
    assert folder.read("data.parquet") == content
    assert len(requests) == 1
