"""Write the files that follow from the code: the JSON Schemas, the AsyncAPI document and a stub."""
