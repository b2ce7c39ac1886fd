"""Every command's arguments and help. Each imports its code only when it runs, which keeps `--help` quick."""

from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer
from typer import Argument, Option

from retinue_core.settings import Settings
from retinue_proto.limits import DEFAULT_RETENTION, PAGE_ITEMS
from retinue_proto.tasks import Choice

if TYPE_CHECKING:
    from retinue_cli.connect import Target

cli = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)

Json = Annotated[bool, Option("--json", help="Print only JSON on stdout.")]
Data = Annotated[Path | None, Option(metavar="D", help="The data directory. Default: RETINUE_DATA, or .retinue")]
Directory = Annotated[Path | None, Argument(metavar="DIR", help="The project. Default: RETINUE_PROJECT, or here.")]
Session = Annotated[str, Argument(metavar="SESSION")]
Request = Annotated[str, Argument(metavar="ID", help="The request, as `retinue inbox` lists it.")]
Note = Annotated[str | None, Option(metavar="TEXT", help="A remark, recorded with the decision.")]
NewSession = Annotated[str | None, Option(metavar="ID", help="Name the session. A repeat starts nothing new.")]
Detach = Annotated[bool, Option("--detach", help="Print the session's id and return. Needs a running system.")]
Project = Annotated[Path | None, Option(metavar="DIR", help="The project to run if no system is running.")]


def _target(data: Path | None, project: Path | None = None) -> "Target":
    from retinue_cli.connect import Target

    return Target(data, project)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"retinue {version('retinue')}")
        raise typer.Exit


@cli.callback()
def _retinue(
    version: Annotated[bool, Option("--version", callback=_show_version, help="Show the version and exit.")] = False,
) -> None:
    """Run teams of LLM agents durably on NATS. Start with `retinue demo`."""


@cli.command()
def demo(
    yes: Annotated[bool, Option("--yes", "-y", help="Approve the report without asking.")] = False,
    path: Annotated[
        Path | None,
        Option(exists=True, file_okay=False, metavar="P", help="A venv or site-packages folder. Default: our own."),
    ] = None,
    report: Annotated[
        Path | None, Option(dir_okay=False, metavar="FILE", help="Where to write. Default: a temporary folder.")
    ] = None,
    model: Annotated[str | None, Option(metavar="PROVIDER:NAME", help="Have this model add a written summary.")] = None,
    model_url: Annotated[str | None, Option(metavar="URL", help="The address of that model's server.")] = None,
    json: Json = False,
) -> None:
    """Audit a Python environment's licences. Needs no model key."""
    from retinue_cli.commands import demo

    demo.demo(path, report, model, model_url, yes, json)


@cli.command()
def init(directory: Annotated[Path, Argument(metavar="DIR", help="Created if need be.")], json: Json = False) -> None:
    """Start a project from a template. Overwrites nothing."""
    from retinue_cli.commands import init

    init.init(directory, json)


@cli.command()
def up(
    directory: Directory = None,
    data: Data = None,
    port: Annotated[
        int | None, Option(min=0, max=65535, metavar="N", help="The broker's port; 0 picks one. Default: 4222")
    ] = None,
    http_port: Annotated[
        int | None, Option(min=0, max=65535, metavar="N", help="The console's port; 0 picks one. Default: 8422")
    ] = None,
    no_console: Annotated[bool, Option("--no-console", help="Serve only health checks on that port.")] = False,
    json: Json = False,
) -> None:
    """Run a broker, the services, a worker and the console until stopped."""
    from retinue_cli.commands import up

    up.up(Settings.load(project=directory, data=data, console_port=http_port), port, not no_console, json)


@cli.command()
def console(data: Data = None, json: Json = False) -> None:
    """Print a link that signs you in to the console, once."""
    from retinue_cli.commands import console

    console.console(_target(data), json)


@cli.command()
def serve(
    service: Annotated[
        str, Argument(metavar="SERVICE", help="compiler, scheduler, approvals, projection, worker or console")
    ],
    directory: Directory = None,
    data: Data = None,
) -> None:
    """Run one service, as in a container."""
    from retinue_cli.commands import serve

    serve.serve(service, Settings.load(project=directory, data=data))


@cli.command()
def lint(directory: Directory = None, json: Json = False) -> None:
    """Check a project, offline."""
    from retinue_cli.commands import projects

    projects.lint(Settings.load(project=directory), json)


@cli.command()
def doctor(data: Data = None, json: Json = False) -> None:
    """Check the broker, the services and the workers, and say how to fix what is wrong."""
    from retinue_cli.commands import doctor

    doctor.doctor(_target(data), json)


@cli.command("compile")
def compile_mission(
    file: Annotated[Path, Argument(metavar="FILE")],
    json: Json = False,
    mermaid: Annotated[bool, Option("--mermaid", help="Print a Mermaid flowchart.")] = False,
) -> None:
    """Show the graph that a mission's file compiles to, offline."""
    from retinue_cli.commands import projects

    if json and mermaid:
        raise typer.BadParameter("Choose either --json or --mermaid.")
    projects.compile_mission(file, json, mermaid)


@cli.command()
def deploy(directory: Directory = None, data: Data = None, json: Json = False) -> None:
    """Publish a project's definitions to a running system."""
    from retinue_cli.commands import projects

    projects.deploy(_target(data, directory), json)


@cli.command()
def delegate(
    agent: Annotated[str, Argument(metavar="AGENT")],
    task: Annotated[str, Argument(metavar="TASK", help="What to do. - reads standard input.")],
    constraint: Annotated[list[str] | None, Option(metavar="TEXT", help="Repeatable.")] = None,
    evidence: Annotated[list[str] | None, Option(metavar="SOURCE@REVISION", help="Repeatable.")] = None,
    deliverable: Annotated[str | None, Option(metavar="TEXT", help="What to hand back.")] = None,
    stop_condition: Annotated[list[str] | None, Option(metavar="TEXT", help="Repeatable.")] = None,
    session: NewSession = None,
    detach: Detach = False,
    project: Project = None,
    data: Data = None,
    json: Json = False,
) -> None:
    """Give an agent a task, and follow it."""
    from retinue_cli.commands import work

    options = work.Options(session, detach, data, project, json)
    work.delegate(agent, task, constraint or [], evidence or [], deliverable, stop_condition or [], options)


@cli.command()
def run(
    mission: Annotated[str, Argument(metavar="MISSION", help="The stem of its file.")],
    input: Annotated[str, Option(metavar="JSON", help="The mission's input. - reads standard input.")] = "{}",
    session: NewSession = None,
    detach: Detach = False,
    project: Project = None,
    data: Data = None,
    json: Json = False,
) -> None:
    """Start a mission, and follow it."""
    from retinue_cli.commands import work

    work.run(mission, input, work.Options(session, detach, data, project, json))


@cli.command()
def graph(
    session: Session,
    watch: Annotated[bool, Option("--watch", help="Follow it until the session closes.")] = False,
    data: Data = None,
    json: Json = False,
) -> None:
    """Show a session's tasks."""
    from retinue_cli.commands import sessions

    sessions.graph(_target(data), session, watch, json)


@cli.command()
def abort(session: Session, data: Data = None, json: Json = False) -> None:
    """Abort a session, with its background work."""
    from retinue_cli.commands import sessions

    sessions.abort(_target(data), session, json)


@cli.command()
def pause(session: Session, data: Data = None, json: Json = False) -> None:
    """Let a session's running steps finish, and start no more."""
    from retinue_cli.commands import sessions

    sessions.pause(_target(data), session, True, json)


@cli.command()
def resume(session: Session, data: Data = None, json: Json = False) -> None:
    """Let a paused session go on."""
    from retinue_cli.commands import sessions

    sessions.pause(_target(data), session, False, json)


@cli.command()
def retry(failed: Session, session: NewSession = None, data: Data = None, json: Json = False) -> None:
    """Start a new session that keeps a failed one's finished work."""
    from retinue_cli.commands import sessions

    sessions.retry(_target(data), failed, session, json)


@cli.command()
def prune(
    older_than: Annotated[str, Option(metavar="DURATION", help="How long ago they closed.")] = DEFAULT_RETENTION,
    data: Data = None,
    json: Json = False,
) -> None:
    """Forget old sessions that have closed, and free their space."""
    from retinue_cli.commands import sessions

    sessions.prune(_target(data), older_than, json)


@cli.command()
def ls(
    status: Annotated[
        Literal["live", "completed", "failed", "aborted", "faulted", "orphaned", "refused"] | None,
        Option(metavar="S", help="Only those that are live, completed, failed, aborted, refused and so on."),
    ] = None,
    limit: Annotated[int, Option(min=1, max=PAGE_ITEMS, metavar="N", help="How many.")] = 20,
    before: Annotated[str | None, Option(metavar="CURSOR", help="Go on from an earlier page.")] = None,
    data: Data = None,
    json: Json = False,
) -> None:
    """List sessions, newest first."""
    from retinue_cli.commands import reports

    reports.ls(_target(data), status, limit, before, json)


@cli.command()
def why(session: Session, data: Data = None, json: Json = False) -> None:
    """Say what each of a session's live tasks is waiting for."""
    from retinue_cli.commands import reports

    reports.why(_target(data), session, json)


@cli.command()
def history(session: Session, data: Data = None, json: Json = False) -> None:
    """Show all that has happened in a session."""
    from retinue_cli.commands import reports

    reports.history(_target(data), session, json)


@cli.command()
def receipt(session: Session, data: Data = None, json: Json = False) -> None:
    """Show the brief, evidence, decisions and spend behind a result."""
    from retinue_cli.commands import reports

    reports.receipt(_target(data), session, json)


@cli.command()
def inbox(
    session: Annotated[str | None, Option(metavar="ID", help="Only this session's.")] = None,
    data: Data = None,
    json: Json = False,
) -> None:
    """List the open requests that you may decide."""
    from retinue_cli.commands import people

    people.inbox(_target(data), session, json)


@cli.command()
def approve(
    id: Request,
    edit: Annotated[str | None, Option(metavar="JSON", help="New arguments for the call, or a budget's grant.")] = None,
    note: Note = None,
    data: Data = None,
    json: Json = False,
) -> None:
    """Approve a request."""
    from retinue_cli.commands import people

    people.decide(_target(data), id, "approve", note, json, edit=edit)


@cli.command()
def reject(id: Request, note: Note = None, data: Data = None, json: Json = False) -> None:
    """Reject a request."""
    from retinue_cli.commands import people

    people.decide(_target(data), id, "reject", note, json)


@cli.command()
def answer(
    id: Request,
    text: Annotated[str, Argument(metavar="TEXT")],
    note: Note = None,
    data: Data = None,
    json: Json = False,
) -> None:
    """Answer a question."""
    from retinue_cli.commands import people

    people.decide(_target(data), id, "answer", note, json, answer=text)


@cli.command()
def decide(
    id: Request,
    choice: Annotated[Choice, Argument(metavar="CHOICE", help="done, retry or fail; or approve, reject or answer.")],
    answer: Annotated[str | None, Option(metavar="JSON", help="The result of a call that is done.")] = None,
    note: Note = None,
    data: Data = None,
    json: Json = False,
) -> None:
    """Settle a call whose outcome is unknown."""
    from retinue_cli.commands import inputs, people

    people.decide(_target(data), id, choice, note, json, answer=inputs.json_option(answer, "--answer"))


@cli.command()
def token(
    person: Annotated[str | None, Argument(metavar="PERSON")] = None,
    listing: Annotated[bool, Option("--list", help="List everyone's tokens, or PERSON's.")] = False,
    revoke: Annotated[str | None, Option(metavar="ID", help="Revoke the token with this id, or this token.")] = None,
    revoke_all: Annotated[bool, Option("--revoke-all", help="Revoke every token of PERSON.")] = False,
    data: Data = None,
    json: Json = False,
) -> None:
    """Issue a token for a person's RETINUE_TOKEN, or list or revoke tokens."""
    from retinue_cli.commands import people

    match person, listing, revoke, revoke_all:
        case str(name), False, None, False:
            people.token(_target(data), name, json)
        case _, True, None, False:
            people.list_tokens(_target(data), person, json)
        case None, False, str(which), False:
            people.revoke_token(_target(data), which, json)
        case str(name), False, None, True:
            people.revoke_tokens_of(_target(data), name, json)
        case _:
            raise typer.BadParameter("Give one of: PERSON, --list [PERSON], --revoke ID, PERSON --revoke-all.")


@cli.command()
def audit(
    session: Annotated[str | None, Option(metavar="ID", help="Only this session's.")] = None,
    since: Annotated[
        datetime | None,
        Option(parser=datetime.fromisoformat, metavar="TIME", help="As in 2031-05-01 or 2031-05-01T09:00Z."),
    ] = None,
    after: Annotated[str | None, Option(metavar="POSITION", help="Go on from an earlier export's last entry.")] = None,
    csv: Annotated[bool, Option("--csv", help="Print CSV that is safe to open in a spreadsheet.")] = False,
    data: Data = None,
    json: Annotated[bool, Option("--json", help="Print a JSON object a line, which is the default.")] = False,
) -> None:
    """Export what was asked of people, and who decided what."""
    from retinue_cli.commands import people

    if json and csv:
        raise typer.BadParameter("Choose either --json or --csv.")
    people.audit(_target(data), session, since, after, csv)


source = typer.Typer(help="Store texts that a brief can cite as evidence.")
cli.add_typer(source, name="source")


@source.command()
def put(
    source_id: Annotated[str, Argument(metavar="ID")],
    revision: Annotated[str, Argument(metavar="REVISION")],
    file: Annotated[str, Argument(metavar="FILE", help="- reads standard input.")],
    allow: Annotated[list[str] | None, Option(metavar="AGENT", help="Only these may see it. Repeatable.")] = None,
    data: Data = None,
    json: Json = False,
) -> None:
    """Store one revision of a source. A stored revision never changes."""
    from retinue_cli.commands import sources

    sources.put(_target(data), source_id, revision, file, allow, json)
