"""Run these with `pytest`. They need no broker and no model key."""

import app

from retinue.testing import ScriptedReply, run


def test_an_approved_announcement_is_published(tmp_path, monkeypatch):
    monkeypatch.setattr(app, "ANNOUNCEMENTS", tmp_path / "announcements.txt")
    assert run(app.app, "announcer", "We are live", people="approve").result == "Published: We are live"
    assert app.ANNOUNCEMENTS.read_text() == "We are live\n"


def test_the_writer_hears_of_a_rejection():
    script = [ScriptedReply(calls=[("publish", {"text": "Closed!"})]), "It was not published."]
    ran = run(app.app, "writer", "We are closed on Friday", model=script, people="reject")
    assert [(call.tool, call.status) for call in ran.calls] == [("publish", "failed")]
    assert "rejected" in ran.model_requests[-1].tool_results[0].content
