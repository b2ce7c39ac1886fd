"""The services in one process, for tests of a project and for `deploy --check`."""
