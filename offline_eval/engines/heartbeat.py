"""State that an engine shares with its actor: a count of progress, and a number of threads."""

beats = 0  # it rises while the engine works, so that a slow call is not taken for a hung one
threads = 0  # how many the engine may use now; 0 leaves the number as it is


def beat(*_: object) -> None:
    global beats
    beats += 1
