"""The manual's pages, with their headings, links and code."""

import re
import shlex
from dataclasses import dataclass
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]


@dataclass(frozen=True)
class Block:
    page: str
    line: int
    chapter: str  # The last heading of level 1 or 2.
    section: str
    language: str
    file: str | None  # From title="...": the reader is told to add the block to this file, or to apply it as a diff.
    code: str

    def __str__(self):
        return f"{self.page}:{self.line}"


class Page:
    def __init__(self, path):
        self.path, self.name = path, str(path.relative_to(ROOT))
        self.text = path.read_text("utf-8")
        self.anchors, self.links, self.spans, self.blocks = [], [], [], []
        tokens = MarkdownIt("commonmark").enable("table").parse(self.text)
        for index, token in enumerate(tokens):
            if token.type == "heading_open":
                self.anchors.append(re.sub(r"[^\w -]", "", tokens[index + 1].content.lower()).replace(" ", "-"))
                if token.tag in ("h1", "h2"):
                    chapter = self.anchors[-1]
            elif token.type in ("fence", "code_block"):
                language, file = re.fullmatch(r'(.*?)(?: title="(.*)")?', token.info).groups()
                place = self.name, token.map[0] + 1, chapter, self.anchors[-1]
                self.blocks.append(Block(*place, language, file, token.content))
            for child in token.children or ():
                if target := child.attrGet("href") or child.attrGet("src"):
                    self.links.append(target)
                elif child.type == "code_inline":
                    self.spans.append(child.content)

    def __str__(self):
        return self.name


PAGES = {
    page.name: page
    for page in map(Page, [ROOT / "README.md", ROOT / "examples/README.md", *sorted(ROOT.glob("docs/**/*.md"))])
}
BLOCKS = [block for page in PAGES.values() for block in page.blocks]


def the_block(page, section, language):
    [found] = [block for block in PAGES[page].blocks if (block.section, block.language) == (section, language)]
    return found


def commands(script):
    """The words of each simple command, without redirections. A `$(...)` stands as a command of its own."""
    substitution = re.compile(r"\$\(([^()]*)\)")
    for inner in substitution.findall(script):
        yield from commands(inner)
    for line in substitution.sub("substituted", script).replace("\\\n", " ").splitlines():
        lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
        lexer.whitespace_split = True
        words = []
        for word in [*lexer, ";"]:
            if word not in (";", "&", "&&", "|", "||", "(", ")"):
                words.append(word)
            elif words:
                yield words[: next((i for i, w in enumerate(words) if w in (">", ">>", "<")), len(words))]
                words = []
