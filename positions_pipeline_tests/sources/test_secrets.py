"""No part of a credential reaches a message or a stored delivery, and the data is left alone."""

import html
import json
import random
import string
from base64 import b64encode
from urllib.parse import quote

import pytest

from positions_pipeline.redaction import redact
from positions_pipeline_tests.support.fetching import fetched
from positions_pipeline_tests.support.project import MON

TOKEN = "".join(random.Random(1).choices(string.ascii_letters + string.digits + "/+=", k=265))


@pytest.fixture(autouse=True)
def _vendor(project, server, monkeypatch):
    monkeypatch.setenv("VENDOR", TOKEN)
    feed = {"source": server.url, "headers": {"Authorization": "Bearer ${VENDOR}"}}
    project.configure(positions=feed)


def pieces_in(content, length=16):
    return [n for n in range(len(TOKEN) - length) if TOKEN[n : n + length].encode() in content]


@pytest.mark.parametrize(
    "echo",
    [TOKEN, TOKEN[:60], TOKEN[100:140], quote(TOKEN, safe=""), TOKEN.replace("/", "\\/")],
    ids=["whole", "start", "middle", "in a URL", "in JSON"],
)
def test_an_echo_is_masked_in_any_spelling_and_in_part(project, server, echo):
    server.answer_in_turn((200, f"<input value='{html.escape(echo)}'>"))
    assert fetched(project) == [b"<input value='${VENDOR}'>"]
    assert redact(f"bad key {echo}!") == "bad key ${VENDOR}!"


def test_a_link_that_repeats_the_key_is_followed_as_it_came_and_stored_without_it(project, server):
    link = f"/2?key={quote(TOKEN, safe='')}"
    first = json.dumps({"rows": [{"a": 1}], "next": link}).encode("utf-16")
    server.answer_in_turn((200, first), (200, '{"rows": [{"a": 2}]}'.encode("utf-16")))
    assert json.loads(fetched(project, encoding="utf-16")[0])["next"] == "/2?key=${VENDOR}"
    assert server.requests[1].path == link


def test_a_password_is_masked_as_basic_authentication_spells_it(project, server):
    server.answer = lambda request: (200, request.headers["Authorization"])
    source = server.url.replace("//", "//fund:open-sesame-42@")
    assert b64encode(b"fund:open-sesame-42") not in fetched(project, source=source, headers={})[0]


def test_data_that_equals_a_value_in_the_request_is_left_as_it_came(project, server, monkeypatch):
    for name, value in {"ACCOUNT_KEY": "FUND-001", "INDEX": "SP500-TR", "PIN": "123456"}.items():
        monkeypatch.setenv(name, value)
    file = b"portfolio_id,ticker,market_value\nFUND-001,SP500-TR,123456\n"
    server.answer_in_turn((200, file))
    source = server.url + "/${ACCOUNT_KEY}/${INDEX}?sortKey=market_value&password=${PIN}"
    assert fetched(project.configure(portfolios={"FUND-001": "I"}), source=source) == [file]


def test_a_long_token_in_an_error_is_in_no_output_and_no_stored_file(project, server):
    server.answer_in_turn((200, {"error": f"Invalid token {TOKEN}"}))
    said = project("run", MON, "--only", "fetch_positions", expect=3).output
    assert "Invalid token ${VENDOR}" in said
    said += project("watchdog", expect=3).output + project("doctor", expect=None).output
    stored = b"".join(path.read_bytes() for path in project.store.rglob("*") if path.is_file())
    assert not pieces_in(said.encode() + stored, 8)
