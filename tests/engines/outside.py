"""The world outside: what the project's code and the scripted model server were seen to do."""

happened = []
broken = set()


def did(name):
    """Gives a token that is found in the log once this is recorded."""
    if name in broken:
        raise RuntimeError(f"{name} is broken")
    happened.append(name)
    return token(name)


def token(name):
    return f"<{name}>"
