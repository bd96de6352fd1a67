"""What an engine and the actor around it tell each other: signs of life, and a share of cores."""

beats = 0  # it rises while the engine works, so that a slow call is not taken for a hung one
threads = 0  # that the engine may use now; 0 leaves it with those that it has


def beat(*_: object) -> None:
    global beats
    beats += 1
