"""Read a file as people save it."""

import io
import json
from pathlib import Path

from retinue_core.errors.mistakes import InvalidDefinitions, Place
from retinue_proto import limits


def read_text(path: Path, most_bytes: int, place: Place) -> str:
    """The text, with LF line ends. Raises InvalidDefinitions, with one mistake at `place`."""
    try:
        if not path.is_file():  # Opening a pipe would wait for ever.
            problem = f"There is no file {str(path)!r}. Check the path."
        elif path.stat().st_size > most_bytes:
            problem = f"The file is larger than {most_bytes // limits.MIB} MiB. Split it."
        else:
            data = path.read_bytes()
            return io.TextIOWrapper(io.BytesIO(data), encoding=json.detect_encoding(data)).read()
    except UnicodeError:
        problem = "The file is neither UTF-8 nor UTF-16 text. Save it as UTF-8."
    except OSError as error:
        problem = f"The file cannot be read: {error.strerror}. Check its name and permissions."
    raise InvalidDefinitions([place.mistake(problem)])
