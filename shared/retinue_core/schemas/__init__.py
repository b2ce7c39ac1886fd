"""JSON Schema: validating against one, walking one and building one."""
