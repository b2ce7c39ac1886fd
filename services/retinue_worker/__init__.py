"""Runs steps. The only service that imports the user's code.

host        the process: pulling offers, the heartbeat, and which handler runs each task
engines     the ways in which a job decides what to do next
libraries   what the engines of the OpenAI Agents SDK and of pydantic-ai share
llm, tools  one model call, and one tool call
durable     the record of a task, and the only way to add to it
"""
