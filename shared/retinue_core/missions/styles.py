"""The three plan templates, and the rule that picks one from a goal's opening words."""

import re
from dataclasses import dataclass
from typing import Any

from retinue_proto.missions import Phase, Style

_SHORT_QUESTION = 120  # Characters.
_AUXILIARY = "am|is|are|was|were|do|does|did|has|have|had|can|could|shall|should|will|would|may|might|must"
_QUESTION = re.compile(
    rf"""(?: (?:what|who|when|where|why|how) (?: \s+(?:{_AUXILIARY})(?:n['’]t|['’]t)? | ['’](?:s|re) )
           | how\s+to
           | (?!(?:do|have)\s+an?\s) (?:{_AUXILIARY})(?:n['’]t|['’]t)?  # "Do a survey" is an order.
           | explain|define|describe|summari[sz]e|clarify
         ) (?![\w-])""",
    re.IGNORECASE | re.VERBOSE,
)
_CREATION = re.compile(r"(?:(?:write|draft|design|craft|pen)\s+(?:an?|the)|compose|imagine|invent)(?![\w-])", re.I)


def classify(goal: str) -> Style:
    goal = goal.strip()
    if _QUESTION.match(goal):
        return "qa"
    if _CREATION.match(goal):
        return "creative"
    return "qa" if len(goal) <= _SHORT_QUESTION and goal.endswith(("?", "？", "؟")) else "research"


@dataclass(frozen=True)
class _Step:
    """No prompt names another step: any but one may be shed, and anchors may add to the work in between."""

    id: str
    phase: Phase
    iterations: int
    shed: int  # Under a low `maxSteps`, the highest goes first.
    has_tools: bool  # Steps that only rework text get none, so they cannot repeat an action.
    instructions: str


_LOOK_ONLY = "Use tools only to look things up: do not send, save or change anything in this step."
_ACT_ONCE = "If the goal asks for an action that no earlier step took, take it with a tool, once."
_ONLY_THE_RESULT = "Reply with the finished result alone, with no remarks on how you made it."

TEMPLATES: dict[str, tuple[_Step, ...]] = {
    "research": (
        _Step("gather-info", "gather", 8, 1, True,
            "Collect the facts that the goal calls for. Split it into the questions that must be answered, and look "
            "each one up. If a search finds nothing, try other words before you give it up. "
            f"{_LOOK_ONLY} Reply with a list of findings, each with its exact names, figures and dates, and its "
            "source. Mark what comes from your own knowledge, and end with what you could not find. Draw no "
            "conclusions yet."),
        _Step("process-info", "process", 2, 2, False,
            "Analyse the findings so far. Group them by the question that they answer, and drop what does not bear "
            "on the goal. Where sources disagree, say which is more credible and why. Reply with your conclusions, "
            "the most important first, each with the facts and sources behind it, and then the gaps that remain. "
            "Add no new facts."),
        _Step("deliver-result", "deliver", 2, 0, True,
            "Produce what the goal asks for, from the work so far if there is any. Lead with the answer, then "
            "support it. Keep names, figures and sources exactly as they were found, invent none, and say plainly "
            f"what is uncertain or unknown. Follow any form and length that the goal sets. {_ACT_ONCE} "
            f"{_ONLY_THE_RESULT}"),
        _Step("refine-output", "deliver", 2, 3, False,
            "Check the latest draft against the goal and the earlier work. Correct or remove each claim that the "
            "work does not support, fill in any part of the goal that it covers and the draft missed, and cut "
            "repetition. Leave what is already right as it is, sources included. Reply with the whole corrected "
            "result, and not with a list of changes."),
    ),
    "qa": (
        _Step("research-quick", "gather", 5, 1, True,
            "Find the few facts that settle the question in the goal, and stop as soon as you have them. "
            f"{_LOOK_ONLY} Reply with those facts, each with its source. Mark what comes from your own knowledge, "
            "and say so if something could not be found."),
        _Step("answer", "deliver", 2, 0, True,
            "Answer the question in the goal, from the facts found so far if there are any. Give the answer in the "
            "first sentence, then only as much explanation as it needs. Name the sources that you rely on, and "
            f"invent none. If the facts do not settle it, say what is missing instead of guessing. {_ONLY_THE_RESULT}"),
    ),
    "creative": (
        _Step("brainstorm", "gather", 3, 1, True,
            "Work out whom the piece is for and which constraints the goal sets: form, length, tone and what must "
            "be in it. Then propose five ideas that differ in angle, and not merely in wording. Go past the obvious "
            f"first one. {_LOOK_ONLY} Reply with the constraints, then each idea in a sentence or two. Do not write "
            "the piece yet."),
        _Step("develop-concept", "process", 2, 2, False,
            "Choose the one idea so far that serves the goal and its audience best, and say why in a sentence. "
            "Develop it into an outline: the structure, the voice, the concrete details that will carry it, and how "
            "it opens and ends. Reply with the outline. Do not write the piece yet."),
        _Step("produce-artifact", "deliver", 3, 0, True,
            "Create the piece that the goal asks for, in full, following the outline or the strongest idea if there "
            "is one. Meet every constraint on form, length and tone. Prefer the specific to the generic, and leave "
            f"no blanks to fill in. {_ACT_ONCE} {_ONLY_THE_RESULT}"),
        _Step("polish", "deliver", 2, 3, False,
            "Edit the latest draft. Check it against each constraint of the goal, tighten the wording, replace "
            "clichés, and mend rhythm and grammar. Keep its idea and its voice, and leave good lines alone. Reply "
            "with the whole finished piece, and not with a list of changes."),
    ),
}  # fmt: skip


def template_steps(style: str, max_steps: int) -> tuple[list[dict[str, Any]], list[str]]:
    """The steps as a plan would list them, and the ids of those that were shed, in the order in which they were."""
    by_need = sorted(TEMPLATES[style], key=lambda step: step.shed)
    shed = [step.id for step in reversed(by_need[max_steps:])]
    return [
        {
            "id": step.id,
            "action": "reasoning",
            "phase": step.phase,
            "description": step.instructions,
            "maxIterations": step.iterations,
            "tools": None if step.has_tools else [],
        }
        for step in TEMPLATES[style]
        if step.id not in shed
    ], shed
