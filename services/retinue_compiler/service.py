"""The compiler process."""

from retinue_compiler.controls import ControlVerbs
from retinue_compiler.files import FileVerbs
from retinue_compiler.gate import Gate
from retinue_compiler.intake import Intake
from retinue_compiler.retries import RetryVerbs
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
    catalogs, commands = Catalogs(service.stores), Commands(service.stores)
    admission = Admission(service.stores, service.settings)
    await admission.look()
    intake = Intake(service.stores, catalogs, commands, admission)
    service.tasks.create_task(Gate(service.stores, admission).run())
    service.tasks.create_task(commands.run())
    service.tasks.create_task(intake.run())
    starts = StartVerbs(service.stores, catalogs, commands, admission)
    retries = RetryVerbs(service.stores, catalogs, commands, admission)
    files = FileVerbs(service.stores.blobs, admission)
    await serve_verbs(service, "compiler", starts, retries, files, ControlVerbs(service.bus, commands, intake))
    service.why_unready = intake.why_unready
