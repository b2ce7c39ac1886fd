"""A research lead has reviewers check claims against a folder of notes, and an editor picks the best of three drafts.

    retinue delegate lead "What do our incidents say about lost or repeated work?" --project examples/research

missions/briefing.yaml researches the same notes as a mission. Put your own Markdown files in notes/.
"""

import re
from pathlib import Path

import retinue

NOTES = Path(__file__).parent / "notes"
MOST_HITS = 5

app = retinue.App()


def words(text: str) -> set[str]:
    return set(re.findall(r"\w{3,}", text.lower()))


@app.tool(effect="read")
def search_notes(query: str) -> list[dict[str, str]]:
    """Find the paragraphs of the notes that share the most words with the query."""
    wanted = words(query)
    hits = [
        {"note": path.name, "text": paragraph.strip()}
        for path in sorted(NOTES.glob("*.md"))
        for paragraph in path.read_text(encoding="utf-8").split("\n\n")
        if wanted & words(paragraph)
    ]
    return sorted(hits, key=lambda hit: -len(wanted & words(hit["text"])))[:MOST_HITS]
