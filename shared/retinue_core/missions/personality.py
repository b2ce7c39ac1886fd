"""What a personality adds to a model's instructions."""

from retinue_proto.missions import Personality

_ADAPT = "Match the language, register and level of detail in which the goal and the input are written."


def with_personality(instructions: str, personality: Personality | None) -> str:
    if personality is None:
        return instructions
    manner = [f"Let this mood set your tone: {personality.mood}."] if personality.mood else []
    if personality.adapt_style:
        manner.append(_ADAPT)
        if traits := ", ".join(f"{name} {level:g}" for name, level in personality.traits.items()):
            manner.append(f"Let these traits, each from 0 (absent) to 1 (strong), colour your style: {traits}.")
    if not manner:
        return instructions
    return f"{instructions}\n\n{' '.join(manner)} This shapes how you write, and never the facts or the required form."
