"""What a mission stores. Each piece of its work goes through these parts, and each part is one child task:

    input --> work --> output
               ^ |
               | v
              pause

`input` and `output` are the checks of a guardrail policy, and are left out where there is none.
"""

from typing import Literal

from msgspec.structs import replace

from retinue_proto.base import Message

# Besides its nodes, a mission may have a model write its plan, review it after a node, or repair its result.
Purpose = Literal["node", "plan", "review", "repair"]
Part = Literal["input", "work", "pause", "output"]

MOVE = "progress"  # The signature of an entry that holds a Move.


class Stage(Message, frozen=True):
    purpose: Purpose = "node"
    node: str = ""  # For a review, the node after which it comes. For a repair, the one that gave the result.
    part: Part = "work"
    attempt: int = 1

    def then(self, part: Part) -> "Stage":
        return replace(self, part=part)

    @property
    def label(self) -> str:
        """The start of its child's signature."""
        return f"{self.purpose} {self.node} {self.part}"

    @property
    def work(self) -> tuple[Purpose, str]:
        return self.purpose, self.node


class Move(Message, frozen=True):
    """One step of the mission's task. Results are not in it: each is stored once, as its child's outcome."""

    ended: tuple[int, ...] = ()  # The calls whose outcomes it took in, in that order.
    started: dict[int, Stage] = {}  # By call.


class MissionCheckpoint(Message, frozen=True):
    """The mission stands where its first `moves` entries lead."""

    moves: int = 0
    calls: int = 0
