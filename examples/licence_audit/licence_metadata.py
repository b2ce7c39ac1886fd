"""Find the distributions of a Python environment, and read the licence that each declares."""

import re
import sys
from importlib.metadata import distributions
from pathlib import Path
from typing import TypedDict

from packaging.licenses import InvalidLicenseExpression, canonicalize_license_expression
from packaging.utils import canonicalize_name

# The last part of a `License ::` classifier, or a common way to fill in the `License` field.
_NAMES = {
    r"(the )?mit( licen[cs]e)?|expat": "MIT",
    r"apache( software)?( licen[cs]e)?,?[ -](version |v)?2(\.0)?( licen[cs]e)?": "Apache-2.0",
    r"apache( software)?( licen[cs]e)?": "LicenseRef-Apache",
    r"(3-clause bsd|bsd 3-clause|new bsd|modified bsd)( licen[cs]e)?": "BSD-3-Clause",
    r"(2-clause bsd|bsd 2-clause|simplified bsd)( licen[cs]e)?": "BSD-2-Clause",
    r"bsd( licen[cs]e)?": "LicenseRef-BSD",
    r"isc licen[cs]e.*": "ISC",
    r"python software foundation licen[cs]e|psfl?": "PSF-2.0",
    r"mozilla public licen[cs]e 2\.0.*|mpl 2\.0": "MPL-2.0",
    r"the unlicense.*": "Unlicense",
    r"cc0 1\.0.*": "CC0-1.0",
    r"historical permission notice.*": "HPND",
    r"gnu affero.*|agpl.*": "AGPL-3.0-only",
    r"gnu (library or )?lesser.*|lgpl.*": "LicenseRef-LGPL",
    r"gnu general public.*|gpl.*": "LicenseRef-GPL",
    r"(other/)?proprietary( licen[cs]e)?": "LicenseRef-Proprietary",
}


class Declared(TypedDict):
    name: str
    version: str
    licence: str | None  # An SPDX expression.
    source: str | None  # The metadata field that it came from.


def site_folders(path: str) -> list[str]:
    """`path` is a virtual environment or a site-packages folder. Empty means the environment that runs this code."""
    if not path:
        return [folder for folder in sys.path if Path(folder).name in ("site-packages", "dist-packages")]
    root = Path(path).expanduser().resolve()
    inside = [*root.glob("lib*/python*/site-packages"), *root.glob("Lib/site-packages")]
    return sorted({str(folder.resolve()) for folder in inside or [root]})


def installed_names(folders: list[str]) -> list[str]:
    names = (found.metadata.get("Name") for found in distributions(path=folders))
    return sorted({canonicalize_name(name) for name in names if name})


def declared_licence(name: str, folders: list[str]) -> Declared:
    metadata = next(iter(distributions(name=name, path=folders))).metadata
    field = metadata.get("License", "").strip()
    classifiers = [
        classifier.rpartition("::")[2].strip()
        for classifier in metadata.get_all("Classifier", [])
        if classifier.startswith("License ::") and classifier != "License :: OSI Approved"
    ]
    # From the most exact to the least. Classifiers do not say whether several are a choice, so all of them count.
    readings = [
        ("License-Expression", _as_spdx(metadata.get("License-Expression", ""))),
        ("License", _as_spdx(field)),
        ("Classifier", " AND ".join(sorted({_by_name(each) or _unlisted(each) for each in classifiers}))),
        ("License", _by_name(field.partition("\n")[0].strip())),
    ]
    source, licence = next((reading for reading in readings if reading[1]), (None, None))
    return Declared(name=name, version=metadata.get("Version", ""), licence=licence, source=source)


def _as_spdx(text: str) -> str | None:
    try:
        return canonicalize_license_expression(text)
    except InvalidLicenseExpression:
        return None


def _by_name(text: str) -> str | None:
    return next((spdx for pattern, spdx in _NAMES.items() if re.fullmatch(pattern, text, re.IGNORECASE)), None)


def _unlisted(text: str) -> str:
    return "LicenseRef-" + re.sub(r"[^A-Za-z0-9.]+", "-", text).strip("-")
