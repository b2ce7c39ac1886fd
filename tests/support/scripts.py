"""Shorthand for scripts of the scripted model server."""

import re

from retinue.testing import ScriptedReply


def calls(*pairs, **usage):
    return ScriptedReply(calls=list(pairs), **usage)


def delegate(agent, task="Go", **brief):
    return "delegate", {"agent": agent, "task": task, **brief}


def who(request):
    """The agent that a request is for. Each test agent's prompt is "You are NAME."."""
    return request.instructions.removeprefix("You are ").partition(".")[0]


def told(request):
    return [result.content for result in request.tool_results]


def codes(request):
    """Of each result, its error's code if it has one."""
    return [found and found[1] for found in (re.match(r'{"error": ?"(\w+):', said) for said in told(request))]


def by_agent(**scripts):
    """Each agent's replies by turn. One may be a function of the request, and the last is given from then on."""

    def script(request):
        replies = scripts[who(request).replace("-", "_")]
        reply = replies[min(request.turn, len(replies) - 1)]
        return reply(request) if callable(reply) else reply

    return script


def repeat_results(request):
    return " | ".join(told(request))
