"""Run agents of the OpenAI Agents SDK durably. The SDK is an extra, so it is imported only once it is needed."""

from retinue_worker.attempt import Attempt


async def run_sdk_agent(attempt: Attempt) -> None:
    from retinue_worker.agents_sdk.job import start

    journal = await attempt.journal()
    if journal.derived is None:
        journal.derived = await start(attempt, journal)
    await journal.derived.drive(attempt)


async def run_sdk_tool(attempt: Attempt) -> None:
    from retinue_worker.agents_sdk.tool_task import perform

    await perform(attempt)
