"""Alert services on loopback, which refuse what the real ones are documented to refuse."""

from apprise.plugins import pagerduty, slack


def as_pagerduty(server, monkeypatch):
    """Gives the address. `server.incidents` holds the open incidents' summaries, by key."""
    server.incidents = {}

    def answer(request):
        event, key = request.said, request.said.get("dedup_key")
        if event["event_action"] == "resolve":
            server.incidents.pop(key, None)
            return (202 if key else 400), ""
        if len(event["payload"]["summary"]) > 1024 or len(key or "") > 255:
            return 400, {"status": "invalid event"}
        server.incidents[key or len(server.posts)] = event["payload"]["summary"]
        return 202, ""

    server.answer = answer
    monkeypatch.setitem(pagerduty.PAGERDUTY_API_LOOKUP, "us", server.url)
    return f"pagerduty://{'1' * 32}@apikey"


def as_slack(server, monkeypatch):
    def answer(request):
        limits = {"header": 150, "section": 3000}
        blocks = [block for part in request.said["attachments"] for block in part["blocks"]]
        fits = all(len(b["text"]["text"]) <= limits[b["type"]] for b in blocks if "text" in b)
        return (200, "ok") if fits else (400, "invalid_blocks")

    server.answer = answer
    monkeypatch.setattr(slack.NotifySlack, "webhook_url", server.url)
    return "slack://T1JJ3T3L2/A1BRTD4JD/TIiajkdnlazkcOXrIdevi7FQ?blocks=yes"
