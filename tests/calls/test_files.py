"""Data and files, through each kind of agent, tool and step."""

import base64
import copy
import json
import pickle
import re

import pytest

from retinue import DelegationInput, File, RetinueError
from retinue_core.formats.values import to_json
from retinue_proto import events as ev
from retinue_proto import limits
from retinue_proto.file_values import files_in, unstored_in
from support.samples import pdf, png
from support.scripts import by_agent, calls, delegate, told, who

DOT = png(4, 4)
TOOLS = """
import dataclasses, pathlib, tempfile, pydantic
from retinue import File

class Report(pydantic.BaseModel):
    pages: list[File]
    extra: dict = {}

@dataclasses.dataclass
class Box:
    inner: File

def shouted(file):
    with tempfile.TemporaryDirectory() as folder:
        (path := pathlib.Path(folder, "loud.txt")).write_bytes(file.read_bytes().upper())
        return File(path)

@app.tool(effect="read")
async def shout(file: File) -> File:
    ran.append(file.name)
    return shouted(file)

@app.tool(effect="read", isolate=True)
def shout_apart(box: Box) -> Report:
    return Report(pages=[shouted(box.inner)], extra={"more": File.from_bytes(b"more", "more.txt")})

@app.tool(effect="read")
def fetch(file: File | None = None, files: list[File] = []) -> list[File]:
    return [file] if file else files
"""


def text_sent(request):
    return "\n".join(part for part in _texts(request.body["messages"]))


def _texts(value):
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _texts(part)


def inline(name, media_type, content):
    return {"name": name, "media_type": media_type, "data": base64.b64encode(content).decode()}


def references(request):
    return [file.to_json() for file in files_in(text_sent(request))]


def test_a_brief_without_them_is_written_as_before():
    assert to_json(DelegationInput("Go", data=None, files=[])) == b'{"task":"Go"}'
    assert to_json(DelegationInput("Go", data=0)) == b'{"task":"Go","data":0}'


@pytest.mark.parametrize(
    ("entry", "said"),
    [
        ("/etc/hostname", "A path is not read"),
        ({"path": "/etc/hostname"}, "no field 'path'"),
        ({"name": "a.txt"}, "either `data` or `file_id`"),
        ({"name": "a.txt", "data": "", "file_id": "0" * 64}, "either `data` or `file_id`"),
        ({"name": "a.txt", "data": "Hello, world"}, "not base64"),
        ({"name": "a.txt", "file_id": "file-123"}, "64 hex digits"),
        ({"name": "../a.txt", "data": ""}, "no slash"),
        ({"name": "a" * 256, "data": ""}, "1 to 255 bytes"),
        ({"name": "a.png", "media_type": "png", "data": ""}, "like image/png"),
    ],
)
def test_a_bad_file_is_refused_with_the_reason(entry, said):
    with pytest.raises(RetinueError, match=said) as caught:
        DelegationInput("Go", files=[entry])
    assert caught.value.code == "invalid"


def test_base64_is_read_as_programs_write_it():
    content = bytes(range(256))
    plain = base64.b64encode(content).decode()
    forms = base64.encodebytes(content).decode(), base64.urlsafe_b64encode(content).decode(), plain.rstrip("=")
    for form in (*forms, f"data:image/png;base64,{plain}"):
        assert File.from_json({"name": "a", "data": form}).read_bytes() == content


def test_a_file_has_a_limit_and_its_copies_keep_its_bytes(tmp_path):
    (path := tmp_path / "scan").write_bytes(DOT)
    for duplicate in copy.deepcopy, lambda file: pickle.loads(pickle.dumps(file)):
        file = duplicate(File(path))
        assert (file.media_type, unstored_in(to_json(file))[0].content) == ("image/png", DOT)
    with path.open("wb") as large:
        large.truncate(limits.FILE_BYTES + 1)
    for bad, code in (path, "oversized"), (tmp_path, "invalid"), (tmp_path / "none", "invalid"):
        with pytest.raises(RetinueError) as caught:
            File(bad)
        assert caught.value.code == code


async def test_files_pass_through_briefs_tools_steps_and_results(project):
    code = """
@app.agent
async def clerk(ctx, brief):
    [file] = brief.files
    loud = await ctx.call(shout, file).as_type(File)
    report = await ctx.call(shout_apart, Box(File.from_bytes(b"made", "made.txt"))).as_type(Report)
    stepped = await ctx.step(shouted, file)
    return [brief.data, (await loud.read()).decode(), report.pages[0], report.extra["more"], stepped]

@app.agent(delegation={"allow": ["clerk"]})
async def lead(ctx, brief):
    return await ctx.delegate("clerk", {"task": "Go", "data": {"n": 0}, "files": brief.files})
"""
    async with project(TOOLS + code) as world:
        session = await world.delegate("lead", {"task": "Go", "files": [inline("a.txt", "text/plain", b"hi")]})
        data, text, *files = await world.result(session)
        assert (data, text) == ({"n": 0}, "HI")
        assert [await world.blobs.get_file(file["file_id"]) for file in files] == [b"MADE", b"more", b"HI"]


@pytest.mark.parametrize("afterwards", ["deleted", "rewritten"])
async def test_a_replay_and_a_retry_do_not_read_the_path_again(project, tmp_path, afterwards):
    code = """
@app.agent
async def clerk(ctx, brief):
    file = File(brief.task)
    first = await ctx.call(shout, file)
    await ctx.sleep("1h")
    second = await ctx.call(fetch, file)
    if "retried" not in ran:
        raise ValueError("Not yet")
    return [(await File.from_json(each).read()).decode() for each in (first, *second, file)]
"""
    (path := tmp_path / "note.txt").write_text("first")
    async with project(TOOLS + code) as world:
        session = await world.delegate("clerk", str(path))
        await world.settle()
        path.unlink() if afterwards == "deleted" else path.write_text("second")
        world.kill_worker()
        assert "Not yet" in (await world.outcome(session)).error.message
        world.ran.append("retried")
        assert await world.result(world.retry(session)) == ["FIRST", "first", "first"]
        assert world.ran == ["note.txt", "retried"]


async def test_a_path_that_was_missing_is_still_missing_on_a_replay(project, tmp_path):
    code = """
@app.agent
async def clerk(ctx, brief):
    try:
        return File(brief.task)
    except retinue.TaskFailed as error:
        await ctx.sleep("1h")
        return error.code
"""
    async with project(TOOLS + code) as world:
        session = await world.delegate("clerk", str(tmp_path / "late.txt"))
        await world.settle()
        (tmp_path / "late.txt").touch()
        world.kill_worker()
        assert await world.result(session) == "invalid"


async def test_a_model_is_shown_each_kind_of_file_in_its_own_way(project, server):
    files = [
        inline("dot.jpg", "image/jpeg", DOT),
        inline("two.pdf", "application/pdf", two := pdf(2)),
        inline("excel.csv", "application/vnd.ms-excel", "å;b\r\n".encode("utf-8-sig")),
        inline("wide.txt", "text/plain", "wide".encode("utf-16")),
        inline("a.zip", "application/zip", b"PK\3\4\0\xff"),
        inline("long.log", "text/plain", b"x" * limits.MODEL_FILE_BYTES),
    ]
    server.script = lambda request: "Done"
    async with project("", agents_clerk="prompt: Help.") as world:
        await world.result(await world.delegate("clerk", {"task": "Go", "data": {"n": False}, "files": files}))
        [turn] = [step.entries[0].value for step in world.events(ev.StepRecorded) if step.entries][:1]
        measures = [(f.get("pixels"), f.get("pages")) for f in json.loads(await world.blobs.read(turn))["files"]]
    [request], text = server.requests, text_sent(server.requests[0])
    assert (request.files, measures) == ([("image/png", DOT), ("application/pdf", two)], [(16, None), (None, 2)])
    blocks = [body for _, body in re.findall(r"<(\w+-\w{16})[^>]*>\n(.{0,20})\n</\1>", text, re.DOTALL)]
    assert blocks == ['{"n":false}', "å;b\n", "wide"]
    assert re.search("a.zip.*is not shown", text) and re.search(r"long.log.*Only the first \d+ of its", text)


async def test_a_model_passes_files_on_and_cannot_name_a_path(project, server, tmp_path):
    (secret := tmp_path / "secret.txt").write_text("hush")

    def pass_on(request):
        note, dot = references(request)
        paths = [str(secret), {"name": "a", "media_type": "text/plain", "path": str(secret)}]
        return calls(
            ("shout", {"file": note}),
            ("fetch", {"file": dot}),
            delegate("helper", data=[1], files=[dot]),
            *(("shout", {"file": path}) for path in paths),
            delegate("helper", files=paths[:1]),
        )

    server.script = by_agent(lead=[pass_on, "Done"], helper=["Seen"])
    lead = "{prompt: You are lead., tools: [shout, fetch], delegation: {allow: [helper]}}"
    async with project(TOOLS, agents_lead=lead, agents_helper="prompt: You are helper.") as world:
        files = [File.from_bytes(b"hi", "note.txt"), File.from_bytes(DOT, "dot.png")]
        await world.result(await world.delegate("lead", DelegationInput("Go", files=files)))
    [helper] = [request for request in server.requests if who(request) == "helper"]
    assert helper.files == [("image/png", DOT)] and "\n[1]\n" in text_sent(helper)
    loud, _, _, *refused = told(server.requests[-1])
    assert "\nHI\n" in loud and ["invalid" in each for each in refused] == [True] * 3
    assert (
        server.requests[-1].files == [("image/png", DOT)] * 2 and "hush" not in text_sent(server.requests[-1]).lower()
    )


async def test_a_guardrail_reads_the_text_of_files(project, server):
    server.script = lambda request: "Done" if request.turn else calls(("shout", {"file": references(request)[0]}))
    clerk = "{prompt: Help., tools: [shout], guardrails: {input: [pii], on_violation: sanitize}}"
    async with project(TOOLS, agents_clerk=clerk) as world:
        file = File.from_bytes(b"Write to ann@example.com", "note.txt")
        await world.result(await world.delegate("clerk", DelegationInput("Go", files=[file])))
    text = text_sent(server.requests[-1]).lower()
    assert text.count("write to [email]") == 2 and "example.com" not in text


async def test_a_missions_steps_and_a_judge_get_its_files(project, server):
    mission = """
goalTemplate: Read it
inputSchema: {properties: {note: {}, scan: {}, n: {}}}
plannerConfig:
 plan:
  steps:
  - {id: loud, phase: gather, action: tool_call, toolName: shout, args: {file: "{{note}}"}}
  - {id: ask, phase: process, action: delegate, agent: clerk, task: Look, data: "{{n}}",
     files: ["{{scan}}", "{{steps.loud}}"], bestOf: {n: 2, judge: default, rubric: Best}}
  - {id: think, phase: deliver, action: reasoning, description: Think, tools: []}
"""
    server.script = lambda request: '{"scores": [1, 2]}' if "compare" in request.instructions else "Seen"
    async with project(TOOLS, agents_clerk="prompt: Help.", missions_read=mission) as world:
        scan = File.from_bytes(DOT, "scan.png")
        await world.blobs.keep_file(scan.file_id)
        input = {"note": inline("note.txt", "text/plain", b"hi"), "scan": scan, "n": 7}
        await world.result(world.start_mission("read", input))
    assert [(request.files, "\nHI\n" in text_sent(request)) for request in server.requests] == [
        ([("image/png", DOT)], True)
    ] * 4
    assert all("\n7\n" in text_sent(request) for request in server.requests[:3])


@pytest.mark.xdist_group("models")
@pytest.mark.parametrize("model", ['model="default"', ""])
async def test_an_sdk_agent_sees_images_within_a_modest_limit(project, server, tmp_path, model):
    pytest.importorskip("agents")
    (path := tmp_path / "shot.png").write_bytes(shot := png(320, 320))
    code = f"""
import agents, base64, openai

@agents.function_tool
def screenshot() -> agents.ToolOutputImage:
    data = base64.b64encode(File({str(path)!r}).read_bytes()).decode()
    return agents.ToolOutputImage(image_url="data:image/png;base64," + data)

@agents.function_tool
async def mirror(file: File) -> File:
    return File.from_bytes(file.read_bytes() + b"!", "mirror.png")

own = agents.OpenAIResponsesModel("one", openai.AsyncOpenAI(base_url="{server.url}/v1", api_key="none"))
looker = agents.Agent("looker", instructions="Look.", tools=[screenshot, mirror], model=own)
effects = dict.fromkeys(["screenshot", "mirror"], dict(effect="read")) | dict(fetch={{}})
app.openai_agent(looker, tools=effects, limits=dict(max_total_tokens=100_000), {model})
"""
    dot = File.from_bytes(DOT, "dot.png")
    first = calls(("screenshot", {}), ("mirror", {"file": dot.to_json()}), ("fetch", {"file": dot.to_json()}))
    server.script = lambda request: "Done" if request.turn else first
    async with project(TOOLS + code) as world:
        assert await world.result(await world.delegate("looker", DelegationInput("Go", files=[dot]))) == "Done"
    assert len(shot) > 300_000
    assert [content for _, content in server.requests[-1].files] == [DOT, shot, DOT + b"!", DOT]
