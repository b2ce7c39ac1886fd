"""`retinue source put`."""

from retinue_cli.commands.inputs import file_or_stdin
from retinue_cli.connect import Destination
from retinue_cli.output import report, report_json
from retinue_proto import limits


def put(target: Destination, source_id: str, revision: str, file: str, allow: list[str] | None, json: bool) -> None:
    text = file_or_stdin(file, limits.SOURCE_BYTES)
    digest = target.call(lambda client: client.put_source(source_id, revision, text, allowed_agents=allow or None))
    if json:
        report_json({"digest": digest})
    else:
        report(f"Stored revision {revision} of {source_id} as {digest[:12]}.")
