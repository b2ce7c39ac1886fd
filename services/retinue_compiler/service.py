"""The compiler process."""

from retinue_compiler.agents import AgentVerbs
from retinue_compiler.controls import ControlVerbs
from retinue_compiler.files import FileVerbs
from retinue_compiler.firings import Firings
from retinue_compiler.gate import Gate
from retinue_compiler.intake import Intake
from retinue_compiler.retries import RetryVerbs
from retinue_compiler.schedules import ScheduleVerbs
from retinue_compiler.threads import ThreadVerbs
from retinue_compiler.verbs import StartVerbs
from retinue_core.bus.admission import Admission
from retinue_core.bus.commands import Commands
from retinue_core.catalog.catalogs import Catalogs
from retinue_core.config.settings import Settings
from retinue_core.service.api import serve_verbs
from retinue_core.service.lifecycle import Service, run_service


def run(settings: Settings) -> None:
    run_service("compiler", settings, _start)


async def _start(service: Service) -> None:
    stores = service.stores
    catalogs, commands = Catalogs(stores), Commands(stores)
    admission = Admission(stores, service.settings)
    await admission.look()
    intake, firings = Intake(stores, catalogs, commands, admission), Firings(stores, catalogs, commands, admission)
    for loop in (Gate(stores, admission).run(), commands.run(), intake.run(), firings.run()):
        service.tasks.create_task(loop)
    await serve_verbs(
        service,
        "compiler",
        StartVerbs(stores, catalogs, commands, admission),
        RetryVerbs(stores, catalogs, commands, admission),
        FileVerbs(stores.blobs, admission),
        ControlVerbs(stores, commands, intake, admission),
        AgentVerbs(catalogs),
        ThreadVerbs(stores, catalogs, commands),
        ScheduleVerbs(stores, catalogs, commands, admission, firings),
    )
    service.why_unready = intake.why_unready
