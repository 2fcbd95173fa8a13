def inspect() -> None:
    raise NotImplementedError
