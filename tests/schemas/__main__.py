"""`make schemas`: write the JSON Schemas and the AsyncAPI document from the code."""

from schemas.documents import CHECKOUT, FOLDER, GENERATORS, generated_text

for name in GENERATORS:
    (FOLDER / name).write_text(generated_text(name), encoding="utf-8")
    print((FOLDER / name).relative_to(CHECKOUT))
