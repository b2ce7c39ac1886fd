"""Two ways to show a task tree on stderr: redrawn in place on a terminal, and as a line for each change elsewhere."""

import time
from typing import Protocol

from rich.console import Console, Group
from rich.live import Live
from rich.text import Text

from retinue_cli.follow.tree import Row, TaskNode, TaskTree
from retinue_cli.output import escape_controls, one_line, say
from retinue_proto import limits

_SUMMARY_SECONDS = 2.0
_SPARE_LINES = 6
_QUOTED_CHARACTERS = 20_000  # Enough to fill half of any screen.
_LOOKS = {
    "pending": ("○", "dim"),
    "running": ("●", "cyan"),
    "waiting": ("◌", "blue"),
    "completing": ("◌", "blue"),
    "waits for a person": ("?", "bold yellow"),
    "waits to be sent": ("◌", "yellow"),
    "aborting": ("●", "red"),
    "completed": ("✓", "green"),
    "ended": ("·", "dim"),
}
_WENT_WRONG = ("✗", "red")


class Display(Protocol):
    def shown(self, tree: TaskTree) -> list[TaskNode]:
        """The tasks whose names `show` will need."""

    def show(self, tree: TaskTree) -> None: ...

    def hold(self, tree: TaskTree) -> None:
        """Leave the tree on the screen, and the cursor below it, until the next `show`."""

    def say(self, text: str) -> None: ...


def display_for_stderr() -> Display:
    console = plain_console(stderr=True)
    return Redrawn(console) if console.is_interactive else _Lines()


def plain_console(stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def draw(tree: TaskTree, most_rows: int, console: Console) -> Text:
    width = console.width if console.is_terminal else None
    lines = [_draw_row(row, width) for row in tree.rows(most_rows)]
    if lines:
        lines.append(Text(tree.summary(), "dim"))
    return Text("\n", no_wrap=True, overflow="ellipsis").join(lines)


def _draw_row(row: Row, width: int | None) -> Text:
    task = row.task
    mark, style = _LOOKS.get(task.state, _WENT_WRONG)
    guides = "".join("  " if last else "│ " for last in row.last_at_depth[:-1])
    if row.last_at_depth:
        guides += "└ " if row.last_at_depth[-1] else "├ "
    line = Text.assemble((guides, "dim"), (mark, style), " ", _title(task))
    state = Text(f"  {task.state}", style)
    hidden = Text(f"  +{row.hidden:,} more" if row.hidden else "", "dim")
    if width and line.cell_len + state.cell_len + hidden.cell_len > width:
        state = Text()  # The mark says nearly as much.
        line.truncate(max(width - hidden.cell_len, 1), overflow="ellipsis")
    return Text.assemble(line, state, hidden, (f"  {_note(task)}" if task.note else "", "dim"))


def _title(task: TaskNode) -> str:
    name = one_line(task.name[: limits.NAME_BYTES])
    title = f"{task.kind} {name}" if name and name not in (task.kind, task.step) else task.kind
    return f"{one_line(task.step)} › {title}" if task.step else title


def _note(task: TaskNode) -> str:
    return one_line(task.note[: limits.SHOWN_CHARACTERS])


class Redrawn:
    say = staticmethod(say)

    def __init__(self, console: Console) -> None:
        self.draft = ""  # What the root agent is writing. The end of it is shown below the tree.
        self._console = console
        self._live: Live | None = None

    @property
    def _height(self) -> int:
        return max(self._console.height - _SPARE_LINES, 1)

    def shown(self, tree: TaskTree) -> list[TaskNode]:
        return [row.task for row in tree.rows(self._height)]

    def show(self, tree: TaskTree) -> None:
        if self._live is None:
            self._live = Live(console=self._console, auto_refresh=False, redirect_stdout=False)
            self._live.start()
        self._live.update(self._picture(tree), refresh=True)

    def hold(self, tree: TaskTree) -> None:
        if self._live:
            self._live.update(self._picture(tree))
            self._live.stop()
            self._live, self.draft = None, ""

    def _picture(self, tree: TaskTree) -> Group:
        most = max(self._height // 2, 1)
        end = escape_controls(self.draft[-_QUOTED_CHARACTERS:].rstrip()).splitlines()[-most:]
        quoted = list(Text("\n".join(end)).wrap(self._console, self._console.width))[-most:] if end else []
        return Group(draw(tree, max(self._height - len(quoted), 1), self._console), *quoted)


class _Lines:
    say = staticmethod(say)

    def __init__(self) -> None:
        self._said: dict[int, str] = {}
        self._summary = ""
        self._next_summary_at = 0.0

    def shown(self, tree: TaskTree) -> list[TaskNode]:
        return tree.traced()

    def show(self, tree: TaskTree) -> None:
        for task in self.shown(tree):
            line = f"[{task.id}] {_title(task)}: {task.state}" + (f" ({_note(task)})" if task.note else "")
            if task.is_described and line != self._said.get(task.id):
                self._said[task.id] = line
                say(line)
        if time.monotonic() >= self._next_summary_at:
            self.hold(tree)

    def hold(self, tree: TaskTree) -> None:
        if tree.created > limits.TRACED_TASKS and (summary := tree.summary()) != self._summary:
            self._summary, self._next_summary_at = summary, time.monotonic() + _SUMMARY_SECONDS
            say(summary)
